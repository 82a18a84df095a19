import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks.gpu_memory import peak_gib
from benchmarks.tasks import task_of
from common.config import SHIPPED_CONFIGS, parse, read_config, resolve
from common.device import choose_precision
from common.errors import UserError
from common.training.sweep import sweep_runs
from detection.config import TrainConfig
from sar_classification.config import TrainConfig as SarConfig
from tests.helpers import BRIEF, ROOT, coco_set, metrics, noise, overflight, save_image, small_input, table


def settings(*words):
    return parse(TrainConfig, [str(word) for word in words], "configs/cadot.yaml")


def test_flags_beat_the_file_whatever_their_order(tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("\ufeffbase: cadot.yaml\r\nlr: 2e-5\r\nepochs: 7\r\naugment: {mosaic: 0.5}\r\n")
    parsed = settings("--batch_size=3", "--epochs", 9, "--config", config, "--augment.scale", 0.1, "--no-augment.flips")
    assert (parsed.lr, parsed.epochs, parsed.batch_size, parsed.model) == (2e-5, 9, 3, "yolo11m")
    assert (parsed.augment.mosaic, parsed.augment.scale, parsed.augment.flips) == (0.5, 0.1, False)


def test_shipped_configs_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert settings("--config", "configs/demo/detection.yaml").weights is None


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("epocs: 3", [], 'unknown key "epocs". Did you mean "epochs"'),
        ("augment: {mosiac: 1}", [], 'Did you mean "augment.mosaic"'),
        ("", ["--batchsize", "4"], 'Did you mean "--batch-size"'),
        ("", ["--lr", "-1"], '"lr" cannot be'),
        ("", ["--lr", "nan"], "finite"),
        ("", ["--crop-size", "100"], "multiple of 32"),
        ("lr: [", [], "not valid YAML"),
        ("lr: !!python/object/apply:os.getcwd []", [], "not valid YAML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, words, expected):
    (tmp_path / "mine.yaml").write_text(f"base: cadot.yaml\n{text}\n")
    with pytest.raises(UserError, match=expected):
        settings("--config", tmp_path / "mine.yaml", *words)


def test_cpu_values_yield_to_flags_and_to_a_child_config(tmp_path):
    (tmp_path / "a.yaml").write_text("base: cadot.yaml\non_cpu: {batch_size: 2, lr: 0.5, epochs: 3}")
    (tmp_path / "b.yaml").write_text("base: a.yaml\nlr: 0.1")
    assert settings("--config", tmp_path / "b.yaml", "--epochs", 5).on_cpu == {"batch_size": 2}


SCRIPTS = [
    path for path in ROOT.glob("*/*.py") if "@command" in path.read_text() and (path.parent / "train.py").exists()
]


@pytest.mark.parametrize("script", sorted(SCRIPTS), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_help_imports_nothing_heavy(script):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "usage:" in result.stdout
    assert not {"torch", "numpy", "rasterio"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    ("device", "native_bf16", "expected"),
    [
        ("cuda", False, "fp16"),
        ("cuda", True, "bf16"),
        ("mps", False, "fp32"),
        ("cpu", True, "bf16"),
        ("cpu", False, "fp32"),
    ],
    ids=["T4", "A100", "MPS", "CPU with bf16", "older CPU"],
)
def test_precision(device, native_bf16, expected):
    assert choose_precision(device, native_bf16) == expected


CONFIGS = sorted(path for path in SHIPPED_CONFIGS.rglob("*.yaml") if not path.stem.endswith(("ablation", "offline")))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.relative_to(SHIPPED_CONFIGS).as_posix())
def test_every_shipped_config_trains(config, tmp_path):
    task = task_of(str(config))
    data = mask_set(tmp_path / "data", config.stem) if task.endswith("segmentation") else "generated:2"
    flags = *BRIEF, *small_input(task)
    if config.parent.name == "reference" and task == "detection":
        data, flags = cadot_set(tmp_path / "data"), (*flags, "--model", "yolo11n", "--crops-per-epoch", 2)
    overflight(task, "train", "--config", config, "--data", data, "--out", tmp_path / "run", *flags)
    assert {"config.yaml", "best.pt", "last.pt", "results.csv", "metrics.json", "report.html"} <= {
        path.name for path in (tmp_path / "run").iterdir()
    }
    [row] = table(tmp_path / "run/results.csv")
    assert 0 < float(row["loss"]) < 1000 and float(row["images_per_second"]) > 0
    classes = {"sar_classification": 4, "detection": 3 if data == "generated:2" else 9, "yolov1": 3}.get(task, 2)
    assert len(metrics(tmp_path / "run")["per_class"]) == (5 if "dubai" in config.stem else classes)
    assert torch.load(tmp_path / "run/last.pt", weights_only=True)["card"]["task"] == task
    (tmp_path / "run/last.pt").unlink()  # Hundreds of megabytes each.
    (tmp_path / "run/best.pt").unlink()


def mask_set(root, config):
    dark, bright = ((0x84, 0x29, 0xF6), (0x3C, 0x10, 0x98)) if "dubai" in config else ((0, 0, 0), (255, 255, 255))
    mask = np.full((64, 64, 3), dark, np.uint8)
    mask[20:40] = bright
    for name in ("train/{}/a.png", "train/{}/b.png", "val/{}/c.png"):
        save_image(root / name.format("images"), noise())
        save_image(root / name.format("masks"), mask)
    return root


@pytest.mark.parametrize("config", ["cadot", "landcover", "sar", "roads", "voc", "reference/roads_unet"])
def test_the_defaults_and_the_largest_reference_fit_a_t4(config):
    assert peak_gib(f"{config}.yaml")[1] < 14


def test_the_sar_ablation_is_the_six_reference_configs(tmp_path):
    runs = sweep_runs(resolve(SarConfig, SHIPPED_CONFIGS / "reference/sar_ablation.yaml", {"out": tmp_path}))
    assert len(runs) == 6
    for run in runs:
        assert run == resolve(SarConfig, SHIPPED_CONFIGS / f"reference/sar_{run.out.name}.yaml", {"out": run.out})


def cadot_set(root):
    def rare_classes(document):
        names = read_config(SHIPPED_CONFIGS / "reference/cadot_multi_pipeline.yaml")["offline"]["classes"]
        document["categories"] = [{"id": id, "name": name} for id, name in enumerate(names)]
        for note, id in zip(document["annotations"], (1, 4, 8, 3), strict=True):
            note["category_id"] = id

    return coco_set(root, rare_classes)
