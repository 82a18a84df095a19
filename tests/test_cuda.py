"""The CUDA path. These tests need a GPU."""

import numpy as np
import pytest
import torch

import overflight as api
from common.config import parse
from common.data.painter import paint
from common.training.learner import Learner
from detection.config import TrainConfig
from detection.task import DetectionTask
from tests.helpers import metrics, overflight

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def gradients(*flags):
    config = parse(TrainConfig, ["--data", "generated:8", "--precision", "fp32", *flags], "configs/demo/detection.yaml")
    torch.manual_seed(0)
    task = DetectionTask(config, torch.device("cuda:0"))
    learner = Learner(task, config, torch.device("cuda:0"))
    torch.manual_seed(1)
    for batch in task.batches(np.random.default_rng(0), 0):
        assert batch["canvases"].is_cuda
        learner.backward(batch, 0.5)
    found = [parameter.grad.flatten() for parameter in task.network.parameters() if parameter.requires_grad]
    return learner.graphed, torch.cat(found)


def test_a_graph_accumulates_the_same_gradients():
    (graphed, replayed), (_, eager) = gradients(), gradients("--no-cuda-graph")
    assert graphed
    assert (replayed - eager).norm() < 0.02 * eager.norm()


def test_a_failed_capture_falls_back(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("not capturable")

    monkeypatch.setattr(torch.cuda, "graph", fail)
    graphed, found = gradients()
    assert not graphed and found.isfinite().all()


@pytest.mark.parametrize(("task", "score"), [("detection", "map50"), ("segmentation", "miou")])
def test_fp16_with_a_scaler_learns(tmp_path, task, score):
    overflight(task, "train", "--config", f"configs/demo/{task}.yaml", "--precision", "fp16", "--out", tmp_path)
    assert metrics(tmp_path)[score] > 0.7


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_blending_on_the_gpu_matches_the_cpu(land_cover, precision):
    pixels = paint(np.random.default_rng(0), 700, 600).pixels
    on_cpu = api.load(land_cover / "best.pt", device="cpu", tile_size=256).predict(pixels)
    on_gpu = api.load(land_cover / "best.pt", device="cuda", tile_size=256, precision=precision).predict(pixels)
    assert (on_cpu == on_gpu).mean() > 0.998


@pytest.mark.parametrize(("task", "score"), [("sar_classification", "accuracy"), ("yolov1", "voc07_map")])
def test_a_graph_of_the_whole_pass_learns(tmp_path, capsys, task, score):
    overflight(task, "train", "--config", f"configs/demo/{task}.yaml", "--precision", "fp16", "--out", tmp_path)
    assert "without a CUDA graph" not in capsys.readouterr().out
    assert metrics(tmp_path)[score] > 0.5
