import numpy as np
import pytest
import torch

import overflight as api
from common.data.splits import find_data
from common.display.demo import analyse
from common.errors import UserError
from sar_classification.augmentation import augment_chips
from sar_classification.chips import ChipReading, fit_reading, read_values
from sar_classification.config import ChipAugment, TrainConfig
from sar_classification.data import draw_epoch, draws_of_classes, load_data
from sar_classification.generated import paint_chip
from sar_classification.labels import read_splits
from tests.helpers import metrics, overflight, real_data, save_image, save_raster, table

CHIP = np.random.default_rng(0).integers(1, 256, (70, 60), np.uint8)


def config(data="", **values):
    return TrainConfig(data=str(data), model="", **values)


def test_chips_are_centred_and_never_resized():
    chip = ChipReading(64).chip(CHIP, "")
    np.testing.assert_array_equal(chip[:, 2:62], CHIP[3:67])
    np.testing.assert_array_equal(chip[:, 1], chip[:, 2])


def test_deep_chips_of_every_kind_read_alike(tmp_path):
    amplitude = CHIP.astype(np.float32) ** 2
    paths = [
        save_image(tmp_path / "a.png", amplitude.astype(np.uint16)),
        save_raster(tmp_path / "b.tif", amplitude / 1e5),
        save_raster(tmp_path / "c.tif", (amplitude * np.exp(1j * CHIP)).astype(np.complex64)),
        save_raster(tmp_path / "decibels.tif", 20 * np.log10(amplitude) - 90),
    ]
    chips = [fit_reading([path], 64, None).chip(read_values(path), path) for path in paths]
    assert chips[0].std() > 20
    np.testing.assert_allclose(chips[1:], [chips[0]] * 3, atol=1)
    with pytest.raises(UserError, match="--stretch"):
        ChipReading(64).chip(amplitude, "a")


def test_the_mavoc_layout(tmp_path):
    for label in range(10):
        for number in range(2):
            save_image(
                tmp_path / f"train_images/{label}/SAR_{label}{number}.png",
                paint_chip(np.random.default_rng([label, number]), "car"),
            )
    save_image(tmp_path / "valid_images/SAR_7.png", CHIP)
    data = load_data(config(tmp_path))
    assert (data.classes[7].id, data.classes[7].name) == (7, "bus")
    assert sorted(data.val.labels) == sorted(data.train.labels) == list(range(10))


@pytest.mark.parametrize(
    "text",
    [
        "file,class\nchips/a.png,T 72\nchips/b.png,é\n",
        "\ufeffMy chips\r\n\r\nLabel;Filename\r\nT 72; chips\\a.png\r\n;\r\né;b.png\r\n",
    ],
)
def test_a_table_of_labels(tmp_path, text):
    paths = [save_image(tmp_path / "chips" / name, CHIP) for name in ("a.png", "b.png")]
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert read_splits(tmp_path) == {"train": list(zip(paths, ("T 72", "é"), strict=True))}
    paths[0].unlink()
    with pytest.raises(UserError, match="not there"):
        read_splits(tmp_path)


def test_planted_near_duplicates_stay_on_one_side(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for scene in range(60):
        name = ("car", "bus")[scene % 2]
        chip = paint_chip(rng, name)
        for copy in range(4 if scene < 40 else 1):
            seen = np.roll(chip, rng.integers(-1, 2, 2), (0, 1)) * rng.uniform(0.8, 1) + rng.normal(0, 3, chip.shape)
            save_image(tmp_path / name / f"{scene}-{copy}.png", seen.clip(0, 255).astype(np.uint8))
    data = load_data(config(tmp_path, val_fraction=0.3))
    train, val = ({path.name.split("-")[0] for path in part.paths} for part in (data.train, data.val))
    assert not train & val and len(data.val.paths) == pytest.approx(54, abs=4)
    assert "160 chips are near-duplicates, in 40 groups" in capsys.readouterr().out


def test_the_long_tailed_list():
    root = real_data("mstar")
    data = load_data(config(root, train_list=root / "train_longtail.txt"))
    counts = np.bincount(data.train.labels)
    assert (counts.sum(), counts.max(), counts.min(), len(data.val.labels)) == (884, 298, 8, 1211)


@pytest.mark.parametrize(("sampling", "expected"), [("natural", [50, 4]), ("under", [10, 4]), ("balanced", [10, 10])])
def test_sampling(sampling, expected):
    labels = np.repeat([0, 1], [50, 4])
    draws = draws_of_classes(labels, 2, config(sampling=sampling, class_limit=10))
    first, second = (draw_epoch(np.random.default_rng(seed), labels, draws) for seed in (0, 1))
    assert np.bincount(labels[first]).tolist() == expected
    assert (set(first) == set(second)) == (sampling == "natural")


@pytest.mark.parametrize("mix", ["cutmix", "central"])
def test_cutmix_mixes_labels_and_central_cutmix_keeps_the_centre(mix):
    torch.manual_seed(0)
    labels = torch.arange(40) % 2
    chips = (labels * 255).byte().view(-1, 1, 1, 1).expand(-1, 64, 64, 1)
    images, truths = augment_chips(chips, torch.eye(2)[labels], ChipAugment(mix=mix, mix_chance=1), 64)
    foreign = images[:, 0] != labels[:, None, None]
    if mix == "cutmix":
        assert (foreign.sum((1, 2)) == 400).all()
        torch.testing.assert_close(truths[:, 1], images.mean((1, 2, 3)))
    else:
        assert foreign.any() and not foreign[:, 16:48, 16:48].any() and torch.equal(truths, torch.eye(2)[labels])


@pytest.mark.parametrize(("settings", "views"), [({}, 1), ({"flips": True}, 2), ({"flips": True, "turns": True}, 8)])
def test_flips_and_turns_are_a_setting(settings, views):
    torch.manual_seed(0)
    chips = torch.from_numpy(CHIP[:32, :32, None]).expand(100, -1, -1, -1)
    assert len(augment_chips(chips, None, ChipAugment(**settings), 32)[0].unique(dim=0)) == views


def test_it_learns_and_writes_the_challenges_file(classifier, tmp_path):
    checkpoint, data = classifier / "best.pt", find_data("generated:400", "sar_classification")
    overflight(
        "sar_classification",
        "evaluate",
        "--checkpoint",
        checkpoint,
        classifier / "last.pt",
        "--data",
        data,
        "--split",
        "test",
        "--tta",
        "--out",
        tmp_path,
    )
    assert metrics(tmp_path)["accuracy"] > 0.7 and "Most confident mistakes" in (tmp_path / "report.html").read_text()
    words = "sar_classification", "predict", "--checkpoint", checkpoint, "--input", data / "val", "--out"
    overflight(*words, tmp_path / "out")
    overflight(*words, tmp_path / "details.csv", "--details")
    plain, detailed = table(tmp_path / "out/results.csv"), table(tmp_path / "details.csv")
    assert list(plain[0]) == ["image_id", "class_id"] and sorted(int(row["image_id"]) for row in plain) == list(
        range(80)
    )
    assert np.mean([row["file"].startswith(row["class_name"]) for row in detailed]) == metrics(classifier)["accuracy"]
    model, path = api.load(checkpoint, backend="torch"), data / "val" / detailed[0]["file"]
    assert model.predict(read_values(path))[0] == pytest.approx(float(detailed[0]["bus"]), abs=1e-4)
    assert analyse(model, path, 0, tmp_path).table["bus"]["probability"] == pytest.approx(
        model.predict(path)[0], abs=1e-5
    )


def test_offline_copies_read_back(tmp_path):
    overflight("sar_classification", "augment", "--data", "generated:8", "--copies", 2, "--out", tmp_path / "more")
    data = load_data(config(tmp_path / "more"))
    assert (len(data.train.labels), len(data.val.labels), data.classes[0].name) == (24, 4, "bus")
    overflight("sar_classification", "augment", "--data", "generated:8", "--preview", "--out", tmp_path / "sheet")
    assert (tmp_path / "sheet/preview.jpg").exists()
