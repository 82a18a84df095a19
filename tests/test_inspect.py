import json
import shutil

import numpy as np
from affine import Affine
from PIL import Image

from common.data.labels.dataset import categories
from common.data.splits import find_data
from common.display import plots
from tests.helpers import TINY_DETECTOR, UTM, coco_set, noise, overflight, save_image, save_raster, table


def faults(tmp_path, *words):
    overflight("inspect", *words, "--out", tmp_path / "out")
    assert (tmp_path / "out/report.html").read_text().count("data:image/") >= 2
    return sorted((row["kind"], row["file"].rpartition("/")[2]) for row in table(tmp_path / "out/faults.csv"))


def test_sound_sets_of_each_kind_have_no_faults(tmp_path, capsys):
    for task, column in (
        ("detection", "val boxes"),
        ("segmentation", "val pixels"),
        ("sar_classification", "val chips"),
    ):
        assert faults(tmp_path, find_data("generated:24", task)) == []
        assert column in capsys.readouterr().out


def test_every_fault_of_a_box_set_is_listed_by_file(tmp_path):
    root = coco_set(tmp_path / "data")
    document = json.loads((source := root / "train/_annotations.coco.json").read_text())
    boxes = {"empty": [5, 5, 0, 9], "outside": [80, 5, 40, 9], "negative": [9, 9, -5, 5]}
    for id, name in enumerate(("gone", "broken", "small", "turned copy", *boxes), 20):
        document["images"].append({"id": id, "file_name": f"{name}.png", "width": 96, "height": 64})
        document["annotations"].append({"image_id": id, "category_id": 3, "bbox": boxes.get(name, [1, 1, 9, 9])})
        save_image(root / f"train/{name}.png", noise(64, 96, id))
    document["annotations"].append({"image_id": 99, "category_id": 3, "bbox": [1, 1, 9, 9]})
    source.write_text(json.dumps(document))
    for number in (1, 2):
        save_image(root / f"train/train {number}.png", noise(64, 96, 50 + number))
    save_image(root / "valid/valid 1.png", Image.fromarray(noise(16, 24, 9)).resize((96, 64)))
    (root / "train/gone.png").unlink()
    (root / "train/broken.png").write_bytes((root / "train/broken.png").read_bytes()[:3000])
    save_image(root / "train/small.png", noise(32, 48))
    save_image(
        root / "train/turned copy.png", Image.open(root / "valid/valid 1.png").rotate(180), format="JPEG", quality=95
    )
    assert faults(tmp_path, root) == [
        ("bad box", source.name),
        ("box outside", "outside.png"),
        ("corrupt image", "broken.png"),
        ("duplicate", "train 0.png"),
        ("duplicate", "turned copy.png"),
        ("empty box", "empty.png"),
        ("empty box", "negative.png"),
        ("orphan label", source.name),
        ("orphan label", source.name),
        ("size mismatch", "small.png"),
    ]


def test_every_fault_of_a_mask_set_is_listed_by_file(tmp_path):
    root, mask = tmp_path / "data", noise()[..., 0] % 2
    masks = {"train/{}/good": mask, "train/{}/unknown": mask * 7, "train/{}/small": mask[1:], "val/{}/near": mask}
    for number, (name, values) in enumerate(masks.items()):
        place = UTM | {"transform": UTM["transform"] @ Affine.translation([0, 500, 1000, 32][number], 0)}
        save_raster(root / f"{name.format('images')}.tif", noise(seed=number), **place)
        save_image(root / f"{name.format('masks')}.png", values)
    shutil.copy(root / "train/masks/good.png", root / "train/masks/lonely.png")
    (tmp_path / "mine.yaml").write_text("classes: [soil, crop]")
    assert faults(tmp_path, root, "--config", tmp_path / "mine.yaml") == [
        *(
            ("bad mask", "small.png"),
            ("bad mask", "unknown.png"),
            ("orphan label", "lonely.png"),
            ("overlap", "good.tif"),
        )
    ]


def test_training_repairs_only_a_rounding_error_and_says_so(tmp_path, refusal, capsys):
    overflight(*TINY_DETECTOR, "--data", coco_set(tmp_path / "near"), "--out", tmp_path / "a")
    assert "Cut 2 box(es) to their image" in capsys.readouterr().out
    far = coco_set(tmp_path / "far", lambda document: document["annotations"][0].update(bbox=[60, 8, 80, 30]))
    assert "44 px outside" in refusal(*TINY_DETECTOR, "--data", far, "--out", tmp_path / "b")
    overflight(*TINY_DETECTOR, "--data", far, "--out", tmp_path / "b", "--clip-boxes")
    overflight("detection", "evaluate", "--checkpoint", tmp_path / "b/best.pt", "--data", far, "--out", tmp_path / "c")
    assert np.isfinite(json.loads((tmp_path / "c/metrics.json").read_text())["map50"])


def test_logarithmic_axes_show_plain_numbers(monkeypatch):
    figures, draw, classes = [], plots._picture, categories([(1, "$5 note")])
    monkeypatch.setattr(plots, "_picture", lambda figure: figures.append(figure) or draw(figure))
    plots.class_bars({"train": np.array([5000])}, classes, "boxes")
    plots.box_sizes(np.array([[12.0, 14], [40, 30]]), np.zeros(2, int), classes)
    for figure, expected in zip(figures, ("1k", "20"), strict=True):
        texts = [label.get_text() for label in figure.axes[0].get_xticklabels(which="both")]
        assert expected in texts and not any("$" in text for text in texts)
