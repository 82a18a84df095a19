import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import requests
import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import save_file

from common.card import GENERATED_NOTE, ModelCard
from common.checkpoint import Checkpoint
from common.config import parse
from common.data.imagery import FILL
from common.data.labels.dataset import categories
from common.data.splits import find_data
from common.errors import UserError
from common.training.box_data import load_box_data
from common.transfer import load_matching
from detection import weights
from detection.config import TrainConfig
from detection.data import BoxBatches
from detection.export import write_ultralytics
from detection.loss import DetectionLoss
from detection.models import DetectionModel, build_network
from detection.task import DetectionTask
from tests.helpers import TINY, TINY_DETECTOR, coco_set, metrics, overflight, table


def card(model, **shape):
    return ModelCard(
        task="detection", model=model, architecture={"neck_width": 32} | shape, classes=categories(enumerate("ab"))
    )


TARGETS = torch.tensor([[0, 1, 0.5, 0.5, 0.4, 0.3], [0, 0, 0.2, 0.2, 0.1, 0.2], [2, 0, 0.6, 0.4, 0.5, 0.5]])


@pytest.mark.parametrize("model", ["yolo11n", "yolo11x", "yolo26n", "resnet18", "convnext_atto", "efficientnet_b0"])
def test_every_detector_keeps_the_contract(model):
    network, images = build_network(card(model)), torch.rand(3, 3, 64, 96)
    loss = DetectionLoss(network, TrainConfig(data="", model=""))
    assert loss(network(images), TARGETS[:0]).isfinite()
    loss(network(images), TARGETS).backward()
    assert network.backbone_parameters()[0].grad.abs().sum() > 0
    output = network.eval()(images)
    assert output.shape == (3, 6, 96 + 24 + 6) and 0 <= output[:, 4:].min() <= output[:, 4:].max() <= 1


@pytest.mark.parametrize("model", ["yolo11n", "yolo26s", "resnet18"])
def test_a_stride_4_head_adds_a_level_and_takes_the_stock_weights(model):
    network, images = build_network(card(model, stride_4_head=True)), torch.rand(3, 3, 64, 96)
    DetectionLoss(network, TrainConfig(data="", model=""))(network(images), TARGETS).backward()
    output = network.eval()(images)
    assert output.shape == (3, 6, 384 + 96 + 24 + 6)
    assert (output[0, 0, 1:24] - output[0, 0, :23]).mean().item() == pytest.approx(4, abs=0.2)
    if model.startswith("yolo"):
        stock = build_network(card(model))
        load_matching(network, weights._behind_a_finer_level(stock.state_dict(), 26), Path(), "ab", "ab")
        torch.testing.assert_close(network.head.cv2[1:].state_dict(), stock.head.cv2.state_dict())
        torch.testing.assert_close(network.head.cv3[1:].state_dict(), stock.head.cv3.state_dict())
        torch.testing.assert_close(network.model[22].state_dict(), stock.model[22].state_dict())


@pytest.mark.parametrize("shape", [{"first_class_count": 80}, {"stride_4_head": True}])
def test_our_ultralytics_export_comes_back_whole(tmp_path, shape):
    saved = Checkpoint(own := card("yolo11n", **shape), build_network(own).state_dict())
    write_ultralytics(saved, tmp_path / "a.pt")
    network = weights.initial_detector(card("yolo11s"), str(tmp_path / "a.pt"))
    torch.testing.assert_close(network.state_dict(), saved.weights)


def test_a_stem_of_several_convolutions_takes_more_bands():
    network = build_network(card("repvgg_a0").model_copy(update={"band_count": 4}))
    assert network.eval()(torch.rand(1, 4, 64, 96)).shape == (1, 6, 126)


def test_a_set_of_tiny_objects_starts_with_boxes_that_overlap_them(tmp_path):
    def first_width(zoom):
        config = TrainConfig(data=str(coco_set(tmp_path)), model="yolo11n", weights=None, zoom=zoom)
        return DetectionTask(config, torch.device("cpu")).network.eval()(torch.rand(1, 3, 64, 64))[0, 2, 0].item()

    assert (first_width(0.5), first_width(1)) == pytest.approx((16, 120), abs=2)


def test_class_weights_scale_their_class_in_the_loss():
    network = build_network(card("yolo11n"))
    outputs = network(torch.rand(3, 3, 64, 96))
    loss = DetectionLoss(network, TrainConfig(data="", model=""), torch.tensor([0.0, 2.0]))(outputs, TARGETS)
    [gradient] = torch.autograd.grad(loss, outputs["scores"])
    assert not gradient[:, 0].any() and gradient[:, 1].any()


@pytest.mark.parametrize("fixed", [False, True], ids=["as on a CPU", "as on a GPU"])
@pytest.mark.parametrize("model", ["yolo11n", "yolo26n"])
def test_outputs_loss_and_gradients_are_those_of_ultralytics(model, fixed, monkeypatch):
    monkeypatch.setattr("detection.loss._keeps_shapes", lambda device: fixed)
    torch.manual_seed(0)
    ours, stock = build_network(card(model)), DetectionModel(f"{model}.yaml", nc=2, verbose=False)
    images = torch.rand(3, 3, 128, 160)
    stock.args, stock.class_weights = type("Gains", (), {"box": 7.5, "cls": 0.5, "dfl": 1.5}), torch.tensor([0.5, 1.5])
    stock.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours.eval()(images), stock.eval()(images)[0], atol=1e-3, rtol=1e-4)

    # Boxes of all sizes that overlap, on two of the three images, and outputs that fit some of them well.
    owners, labels = torch.tensor([0] * 25 + [2] * 15), torch.randint(2, (40,))
    boxes = torch.cat([0.2 + 0.6 * torch.rand(40, 2), 0.02 + 0.38 * torch.rand(40, 2)], 1)
    outputs = ours.train()(images)
    leaves = []
    for head in outputs.values() if "one2one" in outputs else [outputs]:
        bins = head["boxes"].shape[1] // 4
        nearby = -torch.arange(bins).repeat(4)[:, None] * 0.7 if bins > 1 else 3
        head["boxes"] = (nearby + torch.randn_like(head["boxes"]) / 2).requires_grad_()
        head["scores"] = torch.randn_like(head["scores"]).requires_grad_()
        leaves += head["boxes"], head["scores"]
    expected = stock.init_criterion()(outputs, {"batch_idx": owners, "cls": labels, "bboxes": boxes})[0].sum() / 3
    targets = torch.cat([torch.column_stack([owners, labels, boxes]), torch.zeros(9 * fixed, 6)])
    found = DetectionLoss(ours, TrainConfig(data="", model=""), stock.class_weights)(outputs, targets)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)
    for gradients in zip(*(torch.autograd.grad(loss, leaves) for loss in (found, expected)), strict=True):
        assert gradients[1].any()
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


def test_a_pass_for_a_graph_has_fixed_shapes_and_never_reads_the_device():
    """Tensors on the meta device have no values, so anything that depends on them fails."""
    config = parse(
        TrainConfig,
        ["--data", "generated:2", "--crop-size", "64", "--rare-below", "1", "--augment.paste", "99"],
        "demo/detection.yaml",
    )
    data = load_box_data(config, "detection")
    batches = BoxBatches(data.train, data.store, "abc", config, fixed=True)
    drawn = [batch for seed in range(3) for batch in batches.epoch(np.random.default_rng(seed), 0)]
    assert len({tuple((name, value.shape) for name, value in batch.items()) for batch in drawn}) == 1
    batch, network = (
        {name: value.to("meta") for name, value in drawn[0].items()},
        build_network(card("yolo11n")).to("meta"),
    )
    DetectionLoss(network, config)(network(batches.crops(batch)), batch["targets"]).backward()
    assert network.backbone_parameters()[0].grad is not None
    batches._most_boxes = 3
    crowded = next(batches.epoch(np.random.default_rng(0), 0))
    emptied = set(drawn[0]["targets"][:, 0].tolist()) - set(crowded["targets"][:, 0].tolist()) - {0}
    assert (
        len(crowded["targets"]) == 3
        and emptied
        and all((crowded["canvases"][int(crop)] == FILL).all() for crop in emptied)
    )


def test_it_learns_and_scores_as_pycocotools_does(detector, tmp_path):
    data, checkpoint = find_data("generated:60", "detection") / "test", detector / "best.pt"
    overflight(
        "detection", "evaluate", "--checkpoint", checkpoint, "--data", data.parent, "--split", "test", "--out", tmp_path
    )
    labels = data / "_annotations.coco.json"
    overflight(
        "detection",
        "predict",
        "--checkpoint",
        checkpoint,
        "--input",
        data,
        "--image-ids",
        labels,
        "--out",
        tmp_path / "found.json",
    )
    truth = COCO(labels)
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    ours = metrics(tmp_path)
    assert ours["map50"] > 0.5 and ours["notes"] == [GENERATED_NOTE]
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(reference.stats[:2], abs=0.002)
    page = (tmp_path / "report.html").read_text()
    assert GENERATED_NOTE in page and page.count("data:image/") == 12 and not re.search(r'(src|href)="(?!data:)', page)


def test_views_and_ensembles_keep_the_score(detector, tmp_path):
    both = detector / "best.pt", detector / "last.pt"
    overflight(
        "detection",
        "evaluate",
        "--checkpoint",
        *both,
        "--data",
        "generated:60",
        "--tta",
        "--backend",
        "torch",
        "--out",
        tmp_path,
    )
    assert metrics(tmp_path)["map50"] > metrics(detector)["map50"] - 0.03


def test_a_folder_gets_a_result_and_an_overlay_for_each_input(detector, tmp_path):
    source = next((find_data("generated:60", "detection") / "test").rglob("*.tif"))
    for name in ("north/a.tif", "south/a.TIF"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(source, tmp_path / "in" / name)
    for _ in range(2):  # The second run must not take the first one's overlays for inputs.
        overflight(
            "detection",
            "predict",
            "--checkpoint",
            detector / "best.pt",
            "--input",
            tmp_path / "in",
            "--out",
            tmp_path / "in/out",
            "--format",
            "csv",
        )
    out = tmp_path / "in/out"
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.*")} == {
        *("counts.csv", "north/a.csv", "south/a.csv", "overlays/north/a.jpg", "overlays/south/a.jpg")
    }
    counts = table(out / "counts.csv")[0]
    assert sum(int(counts[name]) for name in ("building", "vehicle", "pool")) == len(table(out / "north/a.csv")) > 0


def test_class_names_stay_text(tmp_path):
    name = "=1+1 <script>$\\bad$"
    data = coco_set(tmp_path / "data", lambda document: document["categories"][1].update(name=name))
    overflight(*TINY_DETECTOR, "--data", data, "--out", tmp_path / "run")
    assert "<script>" not in (tmp_path / "run/report.html").read_text()
    overflight(
        "detection",
        "predict",
        "--checkpoint",
        tmp_path / "run/best.pt",
        "--input",
        data / "valid",
        "--out",
        tmp_path / "a.csv",
        "--conf",
        0,
    )
    assert {row["class_name"] for row in table(tmp_path / "a.csv")} == {f"'{name}", "boat"}


def test_stock_ultralytics_trains_on_our_conversion_and_we_go_on_from_its_weights(tmp_path, monkeypatch):
    overflight("convert", coco_set(tmp_path / "coco"), tmp_path / "yolo", "--to", "yolo")
    peer = (
        sys.executable,
        "-m",
        "benchmarks.peers.ultralytics_training",
        "yolo11n",
        tmp_path / "yolo/data.yaml",
        "1",
        "cpu",
        tmp_path,
    )
    subprocess.run(peer, check=True, cwd=tmp_path, env=os.environ | {"YOLO_CONFIG_DIR": str(tmp_path)})
    assert len(json.loads((tmp_path / "ultralytics.json").read_text())["boxes"]) == 3
    file = tmp_path / "ultralytics/weights/last.pt"
    theirs = torch.load(file, weights_only=False)["model"].float().state_dict()
    asked = card("yolo11m")
    asked.classes = categories(enumerate(["café", "boat"]))
    torch.testing.assert_close(weights.initial_detector(asked, str(file)).state_dict(), theirs)
    assert asked.model == "yolo11n"

    urls = []
    monkeypatch.setattr(weights, "download", lambda url, path: urls.append(url) or file)
    torch.testing.assert_close(weights.initial_detector(asked, "pretrained").state_dict(), theirs)
    assert urls == [f"{weights.OFFICIAL_WEIGHTS}/yolo11n.pt"]


def test_a_failed_download_says_what_to_do(tmp_path, refusal, monkeypatch):
    def fail(url, path):
        raise requests.ConnectionError("no network")

    monkeypatch.setattr(weights, "download", fail)
    assert "--weights none" in refusal(
        "detection", "train", "--data", coco_set(tmp_path / "data"), "--out", tmp_path / "run"
    )


def test_weights_cannot_run_code(tmp_path, refusal):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": DetectionModel("yolo11n.yaml", verbose=False), "extra": Touch()}, tmp_path / "theirs.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Touch(), 2))
    data = coco_set(tmp_path / "data")
    for name in ("theirs.pt", "plain.pt"):
        assert name in refusal(*TINY_DETECTOR, "--data", data, "--weights", tmp_path / name, "--out", tmp_path / "run")
        assert name in refusal(
            "detection", "predict", "--checkpoint", tmp_path / name, "--input", data, "--out", tmp_path / "out"
        )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "expected"), [("yolo11q", "yolo11n"), ("resnet_18", '"resnet18"'), ("hf-hub:a/resnet18", "no model")]
)
def test_unknown_models(tmp_path, refusal, model, expected):
    assert expected in refusal(
        "detection", "train", *TINY, "--model", model, "--data", coco_set(tmp_path), "--out", tmp_path / "run"
    )


def test_a_backbone_from_a_file_and_one_of_fixed_size(tmp_path):
    source = timm.create_model("resnet10t")
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    network = weights.initial_detector(card("resnet10t"), str(tmp_path / "model.safetensors"))
    torch.testing.assert_close(network.backbone_parameters()[0], next(source.parameters()))
    with pytest.raises(UserError, match="timm backbone"):
        weights.initial_detector(card("yolo11n"), str(tmp_path / "model.safetensors"))
    assert weights.initial_detector(card("swin_tiny_patch4_window7_224"), None).training
    with pytest.raises(UserError, match="Choose another --model"):
        weights.initial_detector(card("maxvit_pico_rw_256"), None)
