"""Two processes under torchrun, over gloo on loopback. One launch runs many commands, since starting is what costs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

from common import team
from common.card import TaskName
from common.checkpoint import load_checkpoint
from common.data.splits import find_data
from common.training import loop
from common.training.learner import Learner
from tests.helpers import ROOT, metrics, overflight, small_input, table
from tests.test_loop import CPU, Line, settings

TASKS = get_args(TaskName)


def launch(*words):
    run = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"
    command = [*run, "--standalone", "--local-addr", "127.0.0.1", "-m", *map(str, words)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=280)


def data_of(task):
    return find_data("generated:8" if task == "sar_classification" else "generated:2", task)


def training(task, out):
    flags = "--config", f"configs/demo/{task}.yaml", "--data", data_of(task), "--device", "cpu", "--max-minutes", "none"
    crops = ("--crops-per-epoch", 6) * (task not in ("sar_classification", "yolov1"))
    return task, "train", *flags, *small_input(task), *crops, "--epochs", 2, "--batch-size", 2, "--out", out


def gradient_step(own_average):
    """The weight after a step on two accumulated passes of each process."""
    torch.manual_seed(0)
    learner = Learner(Line(), settings(optimizer="sgd", clip_norm=None), CPU)
    if own_average:  # As with a CUDA graph.
        learner._parallel, learner._forward = None, learner.network
    parts = team.mine(torch.arange(8.0).view(8, 1, 1, 1).chunk(4))
    for number, part in enumerate(parts, 1):
        learner.backward({"x": part}, 1 / len(parts), number == len(parts))
    learner.step(1)
    return learner.network.weight.item()


def work_together(folder):
    for task in TASKS:
        overflight(*training(task, folder / task))
    write_history = loop.write_history
    loop.write_history = lambda *_: (_ for _ in ()).throw(OSError("the leader alone fails here"))
    with pytest.raises(SystemExit):
        overflight(*training("segmentation", folder / "resumed"))
    loop.write_history = write_history
    overflight("segmentation", "train", "--resume", "--out", folder / "resumed")
    overflight(*training("sar_classification", folder / "timed"), "--epochs", 10_000, "--max-minutes", 0.05)
    for task, out in (("detection", "boxes.csv"), ("segmentation", "masks"), ("sar_classification", "chips.csv")):
        overflight(*prediction(folder, task, folder / out))
    rng = np.random.default_rng(0)
    facts = team.deal(rng.permutation(7), rng).tolist(), rng.random(), [gradient_step(own) for own in (False, True)]
    (folder / f"{team.rank()}.json").write_text(json.dumps(facts))


def prediction(folder, task, out):
    floor = "--backend", "torch", *("--conf", 0.001) * (task == "detection")
    return (
        task,
        "predict",
        "--checkpoint",
        folder / task / "best.pt",
        "--input",
        folder / "in" / task,
        "--out",
        out,
        *floor,
    )


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    for task in TASKS:
        shutil.copytree(data_of(task), folder / "in" / task, ignore=shutil.ignore_patterns("masks", "test"))
    result = launch("tests.test_team", folder)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("on 2 cpu processes") == len(TASKS) + 3, "only the leader prints"
    return folder


@pytest.mark.parametrize("task", TASKS)
def test_two_processes_score_exactly_as_one(together, tmp_path, task):
    overflight(
        task,
        "evaluate",
        "--checkpoint",
        together / task / "best.pt",
        "--data",
        data_of(task),
        "--backend",
        "torch",
        "--out",
        tmp_path,
    )
    alone, shared = metrics(tmp_path), metrics(together / task)
    assert len(table(together / task / "results.csv")) == 2
    for name, row in shared["per_class"].items():
        assert row == pytest.approx(alone["per_class"][name], abs=1e-3)


def test_batches_are_dealt_out_and_gradients_are_averaged(together):
    (first, draw, steps), (second, other_draw, other_steps) = (
        json.loads((together / f"{rank}.json").read_text()) for rank in (0, 1)
    )
    assert len(first) == len(second) == 4 and {*first, *second} == set(range(7)) and draw != other_draw
    assert steps == other_steps == pytest.approx([gradient_step(False)] * 2)


def test_a_team_stops_together_resumes_exactly_and_keeps_a_time_limit(together):
    resumed, unbroken = (load_checkpoint(together / name / "last.pt").weights for name in ("resumed", "segmentation"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert len(table(together / "timed/results.csv")) < 10_000 and metrics(together / "timed")


def test_a_folder_is_shared_out_and_gives_the_same_results(together, tmp_path):
    for task, out, name in (
        ("detection", "boxes.csv", ""),
        ("segmentation", "masks", "areas.csv"),
        ("sar_classification", "chips.csv", ""),
    ):
        overflight(*prediction(together, task, tmp_path / out))
        alone, shared = (table(folder / out / name) for folder in (tmp_path, together))
        assert alone and [next(iter(row.values())) for row in alone] == [next(iter(row.values())) for row in shared]
    assert len(list((together / "masks").rglob("*.tif"))) == 4


if __name__ == "__main__":
    work_together(Path(sys.argv[1]))
