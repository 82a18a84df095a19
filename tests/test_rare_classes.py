"""Offline copies and inpainting, on a set whose one rare object is a green square."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from common.boxes import areas, intersect
from common.data.labels.formats import read_boxes
from tests.helpers import TINY_DETECTOR, noise, overflight, save_image, table


@pytest.fixture
def data(tmp_path):
    for split, count in (("train", 20), ("valid", 2)):
        images, notes = [], []
        for id in range(count):
            ground = np.array(Image.fromarray(noise(12, 16, id + count) // 2).resize((128, 96), Image.BICUBIC))
            for category, (x, y, width, height) in [(1, (4, 4, 20, 10)), (2, (60, 50, 30, 20))][: 1 + (id == 0)]:
                ground[y : y + height, x : x + width] = (255, 0, 0) if category == 1 else (0, 255, 0)
                notes.append({"id": len(notes), "image_id": id, "category_id": category, "bbox": [x, y, width, height]})
            save_image(tmp_path / "data" / split / f"{split}{id}.png", ground)
            images.append({"id": id, "file_name": f"{split}{id}.png"})
        classes = [{"id": 1, "name": "roof"}, {"id": 2, "name": "tennis court"}]
        document = {"images": images, "annotations": notes, "categories": classes}
        (tmp_path / "data" / split / "_annotations.coco.json").write_text(json.dumps(document))
    return tmp_path / "data"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copies_in(folder):
    return [image for image in read_boxes(folder).splits["train"] if image.name.count(".") > 1]


def test_classic_copies_are_labelled_repeatable_and_leave_the_rest_alone(data, tmp_path, capsys):
    before = contents(data)
    for name in ("a", "b"):
        overflight("detection", "augment", "--data", data, "--out", tmp_path / name)
    assert contents(data) == before and contents(tmp_path / "a") == contents(tmp_path / "b")
    assert "tennis court 1 6 1 6" in " ".join(capsys.readouterr().out.split())
    copies = copies_in(tmp_path / "a")
    assert [image.name for image in copies] == [f"train0.aug{number}.png" for number in range(1, 6)]
    assert len({image.path.read_bytes() for image in copies}) == 5
    for image in copies:
        pixels = np.array(Image.open(image.path)).astype(int)
        for (left, top, right, bottom), label in zip(image.boxes.round().astype(int), image.labels, strict=True):
            assert (pixels[top:bottom, left:right].argmax(2) == label).all()
    for old, new in zip(*(read_boxes(root).splits["val"] for root in (data, tmp_path / "a")), strict=True):
        assert old.path.read_bytes() == new.path.read_bytes() and np.allclose(old.boxes, new.boxes)


def multi_pipeline(tmp_path, classes, pipelines="{dark: [{InvertImg: {p: 1}}]}"):
    path = tmp_path / "mine.yaml"
    path.write_text(
        f"base: cadot.yaml\noffline: {{strategy: multi_pipeline, classes: {classes}, pipelines: {pipelines}}}"
    )
    return path


def test_the_class_with_the_highest_factor_picks_the_pipeline(data, tmp_path):
    config = multi_pipeline(tmp_path, "{roof: {factor: 1}, tennis court: {factor: auto, pipeline: dark}}")
    overflight("detection", "augment", "--config", config, "--data", data, "--out", tmp_path / "a", "--rare-below", 0.2)
    copies = copies_in(tmp_path / "a")
    inverted = [
        image.name for image in copies if np.array(Image.open(image.path)).mean() > 160 and len(image.boxes) > 1
    ]
    assert len(copies) == 19 + 3 and inverted == [f"train0.aug{number}.png" for number in (1, 2, 3)]
    overflight("detection", "augment", "--config", config, "--data", data, "--out", tmp_path / "b", "--preview")
    assert [path.name for path in (tmp_path / "b").iterdir()] == ["preview.jpg"]


def test_training_makes_a_configs_copies_once(data, tmp_path, capsys):
    flags = "--config", multi_pipeline(tmp_path, "{tennis court: {factor: 4}}")
    overflight("detection", "augment", *flags, "--data", data, "--out", tmp_path / "copied")
    for number, source in enumerate((data, tmp_path / "copied")):
        capsys.readouterr()
        overflight(*TINY_DETECTOR, *flags, "--crops-per-epoch", 2, "--data", source, "--out", tmp_path / f"run{number}")
        assert "24 training images with 29 boxes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("classes", "pipelines", "expected"),
    [
        ("{tenis court: {}}", "{}", 'Did you mean "tennis court"'),
        ("{roof: {factor: 1, pipeline: drak}}", "{dark: []}", 'Did you mean "dark"'),
        ("{roof: {factor: 1, pipeline: a}}", "{a: [{Blurr: {}}]}", 'Did you mean "Blur"'),
        ("{roof: {factor: 1, pipeline: a}}", "{a: [{load: {}}]}", 'no "load"'),
        ("{roof: {factor: 1, pipeline: a}}", "{a: [{GaussNoise: {var_limit: 3}}]}", "var_limit"),
        ("{roof: {factor: auto}}", "{}", "would be copied"),
    ],
)
def test_mistakes_in_a_strategy(data, tmp_path, refusal, classes, pipelines, expected):
    config = multi_pipeline(tmp_path, classes, pipelines)
    assert expected in refusal("detection", "augment", "--config", config, "--data", data, "--out", tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_inpainting_from_prepare_to_merge(data, tmp_path, refusal):
    staged = tmp_path / "staged"
    overflight(
        "detection", "inpaint", "prepare", "--data", data, "--class", "tennis court", "--count", 7, "--out", staged
    )
    regions = json.loads((staged / "regions.json").read_text())["regions"]
    sources = {image.name: image for image in read_boxes(data).splits["train"]}
    assert len(regions) == 7 and "tennis court" in (staged / "prompt.txt").read_text()
    assert "missing" in refusal("detection", "inpaint", "merge", "--staged", staged, "--out", tmp_path / "out")

    originals = []
    for number, region in enumerate(regions):
        box = np.array(region["box"])
        assert not areas(intersect(sources[region["source"]].boxes, box)).any() and 450 < areas(box) < 750
        mask = np.array(Image.open(staged / "masks" / f"{region['name']}.png")) > 0
        originals.append((original := np.array(Image.open(staged / "images" / f"{region['name']}.png")), mask))
        painted = Image.fromarray(np.where(mask[..., None], np.uint8((0, 255, 0)), original))
        redrawn = Image.fromarray(original.clip(max=235) + 20).filter(ImageFilter.GaussianBlur(0.6)).resize((300, 300))
        results = [
            (painted.resize((512, 512)), ".JPG"),
            (painted.convert("RGBA"), ".webp"),
            (painted.point(lambda value: value * 0.9 + 10), ".png"),
            (redrawn, ".jpg"),
            (painted.transpose(Image.FLIP_LEFT_RIGHT), ".png"),
        ]
        if number < len(results):
            save_image(staged / "results" / (region["name"] + results[number][1]), results[number][0])
    (staged / "results" / f"{regions[5]['name']}.png").write_text("an error page")

    overflight("detection", "inpaint", "merge", "--staged", staged, "--out", tmp_path / "out")
    assert [row["reason"] for row in table(tmp_path / "out/rejected.csv")] == [
        *("unchanged inside the mask", "not the same picture outside the mask", "not a readable image", "missing")
    ]
    added = sorted(copies_in(tmp_path / "out"), key=lambda image: image.id)
    assert len(added) == 3 and (tmp_path / "out/sheet.jpg").exists()
    for image, region, (original, mask) in zip(added, regions, originals, strict=False):
        pixels = np.array(Image.open(image.path))
        assert (pixels[~mask] == original[~mask]).all() and np.median(pixels[mask][:, 1]) > 230
        assert image.labels[-1] == 1 and np.allclose(image.boxes[-1], region["box"])
        assert np.allclose(image.boxes[:-1], sources[region["source"]].boxes)

    save_image(data / "train" / regions[0]["source"], noise(96, 128))
    assert "Prepare again" in refusal("detection", "inpaint", "merge", "--staged", staged, "--out", tmp_path / "again")
