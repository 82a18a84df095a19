"""The loop, on a task small enough to reason about."""

import gc
import itertools
import time
from typing import get_args

import numpy as np
import pytest
import torch
from filelock import FileLock
from torch import nn

from common.card import Category, ModelCard, TaskName
from common.checkpoint import load_checkpoint
from common.display.report import Evaluation
from common.errors import UserError
from common.settings.training import TrainSettings
from common.training import loop
from common.training.learner import Learner, build_optimizer
from common.training.loop import fit
from common.training.schedule import count_plateaus, rate_factor
from tests.helpers import BRIEF, coco_set, metrics, overflight, small_input, table

CPU = torch.device("cpu")


class Line:
    """Learn y = 3x."""

    held_out = None
    fixed_shapes = True
    monitor, fingerprint, batches_per_epoch, validation_batches = "score", "data", 10, 1

    def __init__(self, settings=None, device=None, scores=None):
        self.network = nn.Conv2d(1, 1, 1)
        self.backbone, self.frozen, self.scores = [], [], scores
        self.card = ModelCard(task="detection", model="line", classes=[Category(id=0, name="y", colour="#000000")])

    def batches(self, rng, progress):
        return ({"x": torch.from_numpy(rng.standard_normal((8, 1, 1, 1), np.float32))} for _ in range(10))

    def augment(self, batch):
        return batch["x"], 3 * batch["x"]

    def loss(self, outputs, targets):
        assert outputs.dtype == torch.float32
        return (outputs - targets).square().mean()

    def validate(self, network):
        score = next(self.scores) if self.scores else -abs(network.weight.item() - 3)
        return Evaluation({"score": score}, {"y": {}}, list, [], {})


def settings(out=None, **values):
    return TrainSettings(**{"data": "", "model": "line", "device": "cpu", "lr": 0.1, "epochs": 12, "out": out} | values)


def train(out, task=Line, **values):
    fit(task, settings(out, **values), time.monotonic())
    return table(out / "results.csv")


@pytest.mark.parametrize(
    "values",
    [
        {"optimizer": "adamw"},
        {"optimizer": "adam"},
        {"optimizer": "sgd"},
        {"precision": "bf16"},
        {"precision": "fp16", "lr": 0.15},
    ],
)
def test_it_learns(tmp_path, values):
    assert len(train(tmp_path, **values)) == 12
    assert load_checkpoint(tmp_path / "best.pt").weights["weight"].item() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [1, 0.9045, 0.5, 0]),
        ("linear", [1, 0.8, 0.5, 0]),
        ("step", [1, 1, 1, 0.01]),
        ("restarts", [1, 1, 0.1464, 0.5]),
        ("constant", [1, 1, 1, 1]),
    ],
)
def test_schedules(schedule, expected):
    chosen = settings(schedule=schedule, warmup=0, final_lr_factor=0, epochs=25)
    assert [rate_factor(chosen, progress) for progress in (0, 0.2, 0.5, 1)] == pytest.approx(expected, abs=1e-4)


def test_warm_up_and_plateaus():
    assert rate_factor(settings(warmup=0.2), 0.1) == pytest.approx(0.505)
    assert count_plateaus([1, 2, 2, 2, 3, 1, 1, 1, 1], patience=1) == 3
    assert rate_factor(settings(schedule="plateau"), 0.5, plateau_drops=1) == pytest.approx(0.1)


def test_early_stopping_keeps_the_best_epoch_and_a_plateau_drops_the_rate(tmp_path):
    scores = iter([0.1, 0.5, 0.4, 0.3, 0.2, 0.9])
    rows = train(tmp_path, lambda *_: Line(scores=scores), patience=3, schedule="plateau", plateau_patience=1)
    assert [float(row["lr"]) for row in rows] == pytest.approx([0.1, 0.1, 0.1, 0.1, 0.01])
    assert metrics(tmp_path)["score"] == 0.5


def test_the_backbone_is_slower_and_biases_do_not_decay():
    network = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    optimizer = build_optimizer(
        network, list(network[0].parameters()), settings(backbone_lr_factor=0.5, weight_decay=0.3)
    )
    found = {
        id(member): (group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for member in group["params"]
    }
    assert [found[id(parameter)] for parameter in network.parameters()] == [
        (0.05, 0.3),
        (0.05, 0),
        (0.1, 0.3),
        (0.1, 0),
    ]


def stepped(parts, **values):
    torch.manual_seed(0)
    learner = Learner(Line(), settings(optimizer="sgd", momentum=0, weight_decay=0, precision="fp32", **values), CPU)
    before = nn.utils.parameters_to_vector(learner.network.parameters()).detach()
    for part in torch.arange(8.0).view(8, 1, 1, 1).chunk(parts):
        learner.backward({"x": part}, 1 / parts)
    learner.step(1)
    return [
        nn.utils.parameters_to_vector(net.parameters()).detach() - before for net in (learner.network, learner.averaged)
    ]


def test_accumulation_clipping_and_averaging():
    torch.testing.assert_close(stepped(4, clip_norm=None)[0], stepped(1, clip_norm=None)[0])
    assert stepped(1, clip_norm=2)[0].norm().item() == pytest.approx(0.2)
    live, averaged = stepped(1, average_decay=0.05)
    torch.testing.assert_close(averaged, 0.95 * live)


def test_a_time_limit_runs_the_whole_schedule(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) * 0.1)
    rows = train(tmp_path, epochs=10_000, max_minutes=1)
    assert 45 < float(rows[-1]["seconds"]) < 60
    assert float(rows[-1]["lr"]) < 0.002 and rows[-1]["score"]


def test_divergence_stops_with_a_cause(tmp_path):
    with pytest.raises(UserError, match="Lower --lr"):
        train(tmp_path, optimizer="sgd", lr=1e9, clip_norm=None)
    assert not (tmp_path / "best.pt").exists()


def test_a_run_never_overwrites_or_joins_another(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another run"):
        train(tmp_path)
    train(tmp_path, epochs=1)
    with pytest.raises(UserError, match="already holds a run"):
        train(tmp_path)
    with pytest.raises(UserError, match=r"lr was 0\.1 and is 0\.2"):
        train(tmp_path, resume=True, lr=0.2)
    with pytest.raises(UserError, match="not those that"):
        train(tmp_path, type("Other", (Line,), {"fingerprint": "other"}), resume=True)
    assert len(train(tmp_path, resume=True, epochs=3)) == 3
    (tmp_path / "last.pt").unlink()
    with pytest.raises(UserError, match="to go on from"):
        train(tmp_path, resume=True)


def test_a_time_limit_that_starting_used_up(tmp_path):
    with pytest.raises(UserError, match="no time to train"):
        fit(Line, settings(tmp_path, max_minutes=1), time.monotonic() - 70)


def test_the_average_survives_a_change_of_memory_format():
    task = Line()
    learner = Learner(task, settings(average_decay=0), CPU)
    learner.averaged.weight.data = learner.averaged.weight.data.clone()
    learner.backward({"x": torch.ones(2, 1, 1, 1)}, 1)
    learner.step(1)
    assert learner.averaged.weight == task.network.weight


@pytest.mark.parametrize("task", get_args(TaskName))
def test_every_task_takes_a_step_in_bf16(tmp_path, task):
    data = coco_set(tmp_path / "data") if task in ("detection", "yolov1") else "generated:2"
    flags = "--data", data, "--precision", "bf16", "--out", tmp_path / "run", *BRIEF, *small_input(task)
    overflight(task, "train", "--config", f"configs/demo/{task}.yaml", *flags)
    assert 0 < float(table(tmp_path / "run/results.csv")[0]["loss"]) < 100


@pytest.mark.parametrize("task", get_args(TaskName))
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, task):
    data = coco_set(tmp_path / "data") if task in ("detection", "yolov1") else "generated:2"
    words = task, "train", "--config", f"configs/demo/{task}.yaml", "--data", data, "--device", "cpu"
    words += "--epochs", 3, *small_input(task), "--batch-size", 4, "--max-minutes", "none", "--validate-every", 1
    monkeypatch.chdir(tmp_path)
    overflight(*words)
    write_history = loop.write_history

    def interrupt(folder, history):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "write_history", interrupt)
    with pytest.raises(SystemExit):
        overflight(*words)
    monkeypatch.setattr(loop, "write_history", write_history)
    runs = tmp_path / f"runs/demo-{task}", tmp_path / f"runs/demo-{task}-2"
    assert len(load_checkpoint(runs[1] / "last.pt").training["history"]) == 1
    overflight(task, "train", "--resume", "--out", runs[1])
    torch.testing.assert_close(*(load_checkpoint(run / "last.pt").weights for run in runs), rtol=0, atol=0)
    assert metrics(runs[0]) == metrics(runs[1])


def test_a_batch_too_small_for_batch_norms_is_named(tmp_path, refusal):
    model = "--model", "resnet18", "--decoder", "deeplabv3plus", *small_input("segmentation")
    flags = "--data", "generated:4", *BRIEF, *model, "--batch-size", 1, "--out", tmp_path
    assert "Raise --batch-size" in refusal("segmentation", "train", *flags)


@pytest.mark.parametrize("task", ["detection", "segmentation", "sar_classification", "yolov1"])
def test_steps_leave_no_cycles_that_hold_arrays(tmp_path, task):
    """Commands collect garbage seldom, so such cycles would fill the memory."""
    flags = "--config", f"configs/demo/{task}.yaml", "--data", "generated:12", *BRIEF, *small_input(task)
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    counts = []
    try:
        for epochs in (1, 3):
            overflight(
                task, "train", *flags, "--epochs", epochs, "--validate-every", 1, "--out", tmp_path / str(epochs)
            )
            gc.collect()
            parts = gc.get_referents(*gc.garbage[sum(found for found, _ in counts) :])
            held = {id(part) for part in parts if issubclass(type(part), np.ndarray | torch.Tensor) and part.ndim > 2}
            counts.append((len(gc.garbage), len(held)))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert counts[1][1] <= counts[0][1]
