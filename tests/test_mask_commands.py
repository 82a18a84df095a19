import shutil

import numpy as np
import pytest
import torch
import yaml
from torch.nn import functional

from common.card import ModelCard
from common.checkpoint import load_checkpoint
from common.data.labels.dataset import categories
from common.data.splits import find_data
from common.inference.backends import Backend
from common.inference.masks import MaskPredictor
from common.masks.evaluate import best_thresholds
from common.scoring.confusion import Confusion
from common.settings.running import ModelOptions
from road_segmentation.patches import road_patches
from tests.helpers import TINY, metrics, noise, overflight, read_band, real_data, save_image, table


def test_scores_worked_by_hand():
    scores = Confusion.of(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1]), 3)
    assert (scores.miou, scores.accuracy) == pytest.approx(((2 / 3 + 1 / 2) / 2, 0.75))
    assert (scores.dice[0], scores.precision[1], scores.recall[1]) == pytest.approx((0.8, 0.5, 1))


def test_evaluation_scores_what_prediction_writes(land_cover, tmp_path):
    data, checkpoint = find_data("generated:30", "segmentation"), ("--checkpoint", land_cover / "best.pt")
    overflight(
        "segmentation", "evaluate", *checkpoint, "--data", data, "--split", "test", "--robustness", "--out", tmp_path
    )
    overflight("segmentation", "predict", *checkpoint, "--input", data / "test/images", "--out", tmp_path / "maps")
    truth, predicted = (
        np.ravel([read_band(path) for path in sorted(folder.glob("*.tif"))])
        for folder in (data / "test/masks", tmp_path / "maps")
    )
    scores = metrics(tmp_path)
    assert scores["confusion"] == Confusion.of(truth, predicted, 5).counts.tolist()
    assert scores["miou"] > 0.7 and list(scores["robustness"]) == [
        "unchanged",
        "brightness",
        "contrast",
        "noise",
        "all three",
    ]
    assert scores["robustness"]["all three"]["miou"] < scores["miou"]
    assert len(list((tmp_path / "maps/overlays").iterdir())) == 6
    assert all(title in (tmp_path / "report.html").read_text() for title in ("Best tiles", "Worst tiles", "Robustness"))


def test_views_and_ensembles_keep_the_score(land_cover, tmp_path):
    both = land_cover / "best.pt", land_cover / "last.pt"
    overflight("segmentation", "evaluate", "--checkpoint", *both, "--data", "generated:30", "--tta", "--out", tmp_path)
    assert 0 < abs(metrics(tmp_path)["miou"] - metrics(land_cover)["miou"]) < 0.05


def test_thresholds_undo_a_bias():
    truth = np.repeat([0, 1], 50)
    second = np.where(truth, 0.3, 0.1)
    thresholds = best_thresholds(np.column_stack([1 - second, second]), truth)
    assert 0.1 < thresholds[1] < 0.3


def test_fitted_thresholds_travel_in_the_card(land_cover, tmp_path, refusal):
    words = "segmentation", "evaluate", "--data", "generated:30", "--checkpoint"
    overflight(*words, land_cover / "best.pt", "--fit-thresholds", "--out", tmp_path)
    assert len(load_checkpoint(tmp_path / "best-tuned.pt").card.thresholds) == 5
    overflight(*words, tmp_path / "best-tuned.pt", "--out", tmp_path / "again")
    assert metrics(tmp_path / "again")["miou"] == metrics(tmp_path)["miou"] > metrics(land_cover)["miou"]
    assert "validation split only" in refusal(
        *words, land_cover / "best.pt", "--fit-thresholds", "--split", "test", "--out", tmp_path
    )


def test_a_model_of_another_task_is_refused(roads, tmp_path, refusal):
    message = refusal(
        "segmentation", "predict", "--checkpoint", roads / "best.pt", "--input", tmp_path, "--out", tmp_path / "a"
    )
    assert "road_segmentation/" in message


def test_a_patch_is_road_strictly_above_a_quarter():
    mask = np.zeros((16, 40), np.uint8)
    mask[:4], mask[4, 16], mask[4, 39] = 255, 1, 255
    assert road_patches(mask).tolist() == [[False, True, True]]


def test_the_submission_puts_x_before_y(tmp_path):
    mask = np.zeros((32, 48), np.uint8)
    mask[:16, 32:] = 237
    save_image(tmp_path / "masks/test_10.png", mask)
    save_image(tmp_path / "masks/test_2.png", np.ones((16, 16), np.uint8))
    overflight(
        "road_segmentation",
        "generate_submission",
        "--input_masks",
        tmp_path / "masks",
        "--output_file",
        tmp_path / "out.csv",
    )
    assert (tmp_path / "out.csv").read_bytes() == (
        b"id,prediction\n002_0_0,1\n010_0_0,0\n010_0_16,0\n010_16_0,0\n010_16_16,0\n010_32_0,1\n010_32_16,0\n"
    )


def test_the_submission_has_the_samples_ids(roads, tmp_path):
    data = real_data("roads")
    flags = "--test_set", data / "test_set_images", "--output_masks", tmp_path / "masks", "--model_name", "UNet"
    overflight("road_segmentation", "predict", "--checkpoint", roads / "best.pt", *flags)
    overflight(
        "road_segmentation",
        "generate_submission",
        "--input_masks",
        tmp_path / "masks",
        "--output_file",
        tmp_path / "out.csv",
    )
    assert [row["id"] for row in table(tmp_path / "out.csv")] == [
        row["id"] for row in table(data / "sample_submission.csv")
    ]


def test_patch_f1_is_that_of_the_submission(roads, tmp_path):
    data = find_data("generated:20", "road_segmentation") / "val"
    overflight(
        "road_segmentation",
        "predict",
        "--checkpoint",
        roads / "best.pt",
        "--input",
        data / "images",
        "--out",
        tmp_path / "maps",
        "--format",
        "png",
    )
    patches = []
    for masks in (tmp_path / "maps", data / "masks"):
        overflight(
            "road_segmentation", "generate_submission", "--input_masks", masks, "--output_file", tmp_path / "out.csv"
        )
        patches.append(np.array([int(row["prediction"]) for row in table(tmp_path / "out.csv")]))
    assert metrics(roads)["patch_f1"] == pytest.approx(2 * (patches[0] & patches[1]).sum() / np.sum(patches))
    assert metrics(roads)["patch_f1"] > 0.85


def test_the_reference_flags_and_a_split_off_validation_set(tmp_path, capsys):
    data = find_data("generated:4", "road_segmentation") / "train"
    flags = (
        "--model_name",
        "UNet",
        "--unet_width",
        4,
        "--train_images",
        data / "images",
        "--train_masks",
        data / "masks",
    )
    overflight("road_segmentation", "train", *flags, *TINY, "--out", tmp_path)
    assert "2 block(s) of ground are held out" in capsys.readouterr().out
    saved = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert (saved["model"], saved["crop_size"], saved["freeze_to_stride"], saved["on_cpu"]) == ("UNet", 64, 4, {})


def test_the_pipeline_goes_from_data_to_submission(tmp_path):
    shutil.copytree(find_data("generated:2", "road_segmentation") / "train", tmp_path / "data/training")
    save_image(tmp_path / "data/test_set_images/test_7/test_7.png", noise(32, 48))
    overflight(
        "road_segmentation",
        "run_pipeline",
        "--config",
        "configs/demo/road_segmentation.yaml",
        "--dataset_dir",
        tmp_path / "data",
        *TINY,
        "--out",
        tmp_path / "run",
    )
    assert [row["id"] for row in table(tmp_path / "run/submission.csv")][::5] == ["007_0_0", "007_32_16"]


def test_padding_does_not_show_at_an_images_edge():
    class Blur(Backend):
        def __call__(self, tiles):
            bright = functional.avg_pool2d(torch.from_numpy(tiles[:, None, ..., 0] > 100).float(), 9, 1, 4) > 0
            return torch.cat([~bright, bright], 1).float()

    card = ModelCard(task="segmentation", model="", classes=categories(enumerate("ab")))
    assert not MaskPredictor(card, [Blur()], ModelOptions()).predict(np.zeros((50, 70, 3), np.uint8)).any()
