import json
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import onnx
import pytest
import torch

import overflight as api
from common.card import ModelCard
from common.checkpoint import Checkpoint, load_checkpoint
from common.data.painter import paint
from common.files import read_yaml
from common.inference import export, loading, torch_backend
from common.inference.backends import OnnxBackend, wanted_precision
from common.inference.loading import StoredModel
from common.settings.running import ModelOptions
from common.threads import ordered_map
from tests.helpers import ROOT, overflight, save_image, save_raster

PIXELS = paint(np.random.default_rng(5), 512, 512).pixels


def assert_same(first, second):
    if isinstance(first, np.ndarray) and first.ndim == 1:
        np.testing.assert_allclose(first, second, atol=1e-4)
    elif isinstance(first, np.ndarray):
        assert (first == second).mean() > 0.9999 and len(np.unique(first)) > 1
    else:
        assert len(first) > 5 and first.labels.tolist() == second.labels.tolist()
        np.testing.assert_allclose(first.boxes, second.boxes, atol=0.01)


def backend_for(run, pixels):
    return StoredModel(run / "best.pt", ModelOptions(device="cpu")).backend(pixels).name


@pytest.fixture(params=["detector", "land_cover", "roads", "classifier", "yolov1"])
def checkpoint(request):
    return request.getfixturevalue(request.param) / "best.pt"


@pytest.mark.parametrize("format", ["onnx", "openvino", "torchscript"])
def test_an_export_predicts_as_its_checkpoint(checkpoint, tmp_path, format):
    overflight("export", "--checkpoint", checkpoint, "--format", format, "--out", tmp_path)
    files = sorted(tmp_path.iterdir())
    assert len(files) == (2 if format == "openvino" else 1)
    source, exported = api.load(checkpoint, backend="torch", device="cpu"), api.load(files[-1])
    assert exported.card == source.card
    pixels = PIXELS[..., 0] if source.card.bands == "grey" else PIXELS
    assert_same(source.predict(pixels), exported.predict(pixels))


@pytest.mark.parametrize("backend", ["openvino", "onnx"])
@pytest.mark.parametrize("run", ["detector", "land_cover"])
def test_back_ends_agree_on_paths_and_arrays(request, tmp_path, run, backend):
    checkpoint, pixels = request.getfixturevalue(run) / "best.pt", PIXELS[:410]
    expected = api.load(checkpoint, backend="torch", device="cpu", tile_size=256).predict(pixels)
    model = api.load(checkpoint, backend=backend, tile_size=256)
    assert model.backends[0].name == backend
    assert_same(expected, model.predict(str(save_image(tmp_path / "a.png", pixels))))


@pytest.mark.parametrize(("jobs", "expected"), [((1e8,), ["openvino"]), ((1e5, 1e5), ["torch", "openvino"])])
def test_a_cpu_converts_for_a_large_or_a_second_job_and_only_once(roads, tmp_path, monkeypatch, jobs, expected):
    monkeypatch.setenv("OVERFLIGHT_CACHE", str(tmp_path))
    assert [backend_for(roads, pixels) for pixels in jobs] == expected
    monkeypatch.delattr(export, "write_openvino")
    assert backend_for(roads, 1e5) == "openvino"


def test_a_failed_conversion_is_not_tried_again_for_small_jobs(roads, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise api.UserError("It cannot be converted.")

    monkeypatch.setenv("OVERFLIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "write_openvino", fail)
    assert [backend_for(roads, 1e5) for _ in range(3)] == ["torch"] * 3
    assert capsys.readouterr().out.count("It cannot be converted.") == 1


@pytest.mark.parametrize("run", ["detector", "land_cover", "roads", "classifier", "yolov1"])
def test_a_converted_model_predicts_without_importing_torch(request, tmp_path, run):
    checkpoint = request.getfixturevalue(run) / "best.pt"
    card = api.load(checkpoint, device="cpu").card
    source = save_raster(tmp_path / "a.tif", PIXELS[:64, :64, 0] if card.bands == "grey" else PIXELS)
    out = tmp_path / ("a.csv" if card.bands == "grey" else "a.gpkg")
    program = "import sys; from common.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    flags = "--checkpoint", checkpoint, "--input", source, "--out", out, "--device", "cpu"
    subprocess.run([sys.executable, "-c", program, card.task, "predict", *flags], check=True)
    assert out.stat().st_size


@pytest.mark.parametrize(
    ("facts", "chosen", "native", "expected"),
    [
        ({}, "auto", True, "bf16"),
        ({}, "auto", False, "fp32"),
        ({}, "fp32", True, "fp32"),
        ({"model": "efficientnet_b0"}, "auto", True, "fp32"),
        ({"architecture": {"decoder": "unet"}}, "auto", True, "fp32"),
        ({"task": "sar_classification", "architecture": {}}, "auto", True, "bf16"),
        ({"task": "detection", "architecture": {}}, "auto", True, "fp32"),
    ],
)
def test_only_measured_networks_run_in_bf16_unasked(monkeypatch, facts, chosen, native, expected):
    recipe = read_yaml(ROOT / "configs/landcover.yaml")
    card = ModelCard(
        **{"task": "segmentation", "classes": [], "model": recipe["model"], "architecture": recipe} | facts
    )
    monkeypatch.setattr(torch_backend, "has_native_bf16", lambda device: native)
    backend = torch_backend.TorchBackend(torch.nn.Identity(), torch.device("cpu"), wanted_precision(card, chosen))
    assert backend.precision == expected


def test_without_the_extra_torch_runs(roads, monkeypatch):
    monkeypatch.setattr(loading.util, "find_spec", lambda name: None)
    assert backend_for(roads, 1e8) == "torch"


@pytest.mark.parametrize(
    ("run", "kind", "shape"), [("detector", "Detector", [1, 7, 5376]), ("roads", "Segmentor", [1, 2, 512, 512])]
)
def test_onnx_suits_deepness(request, tmp_path, run, kind, shape):
    overflight(
        "export",
        "--checkpoint",
        request.getfixturevalue(run) / "best.pt",
        "--format",
        "onnx",
        "--out",
        tmp_path / "a.onnx",
    )
    model = onnx.load(tmp_path / "a.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert model.ir_version <= 9 and (facts["model_type"], facts["tiles_size"], facts["resolution"]) == (
        kind,
        512,
        pytest.approx(30, abs=0.1),
    )
    assert facts["class_names"]["1"] == ("vehicle" if kind == "Detector" else "road")
    session = OnnxBackend(tmp_path / "a.onnx").session
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([1, 3, 512, 512], shape)


def test_stock_ultralytics_finds_the_same_boxes(detector, tmp_path):
    from ultralytics import YOLO

    overflight("export", "--checkpoint", detector / "best.pt", "--format", "ultralytics", "--out", tmp_path / "a.pt")
    [theirs] = YOLO(tmp_path / "a.pt").predict(PIXELS[..., ::-1].copy(), conf=0.5, iou=0.6, device="cpu")
    assert theirs.names == {0: "building", 1: "vehicle", 2: "pool"}
    np.testing.assert_allclose(
        theirs.boxes.xyxy, api.load(detector / "best.pt", conf=0.5).predict(PIXELS).boxes, atol=0.01
    )


def test_a_wrong_export_is_not_kept(land_cover, tmp_path, refusal, monkeypatch):
    call = OnnxBackend.__call__
    monkeypatch.setattr(OnnxBackend, "__call__", lambda self, tiles: call(self, tiles[..., ::-1]))
    assert "differs" in refusal(
        "export", "--checkpoint", land_cover / "best.pt", "--format", "onnx", "--out", tmp_path / "a.onnx"
    )
    assert not list(tmp_path.iterdir())


def test_an_export_never_replaces_a_checkpoint(detector, refusal):
    assert "is a checkpoint" in refusal(
        "export", "--checkpoint", detector / "best.pt", "--format", "ultralytics", "--out", detector
    )


def test_a_newer_format_and_a_foreign_task_are_refused(roads, tmp_path):
    saved = load_checkpoint(roads / "best.pt")
    for change, expected in (({"format_version": 2}, "Upgrade"), ({"task": "os"}, "no valid")):
        Checkpoint(saved.card.model_copy(update=change), saved.weights).save(tmp_path / "a.pt")
        with pytest.raises(api.UserError, match=expected):
            api.load(tmp_path / "a.pt")


def test_prediction_needs_no_cache(roads, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OVERFLIGHT_CACHE", str(tmp_path / "file/cache"))
    assert backend_for(roads, 1e8) == "torch"


def test_an_ensemble_mixes_back_ends(roads):
    models = [api.load(roads / "best.pt", backend=name, tta=True, device="cpu") for name in ("torch", "openvino")]
    expected = models[0].predict(PIXELS[:128, :160])
    for model, other in zip(models, [own.backends[0] for own in reversed(models)], strict=True):
        model.backends = [*model.backends, other]
        assert_same(expected, model.predict(PIXELS[:128, :160]))


def test_threads_hand_their_tiles_to_openvino_one_at_a_time(detector, monkeypatch):
    import openvino

    backend, start = api.load(detector / "best.pt", backend="openvino").backends[0], openvino.InferRequest.start_async
    both_inside, met = threading.Barrier(2), []

    def start_with_the_other(*arguments, **options):
        with suppress(threading.BrokenBarrierError):
            met.append(both_inside.wait(timeout=0.3))
        start(*arguments, **options)

    monkeypatch.setattr(openvino.InferRequest, "start_async", start_with_the_other)
    first, second = ordered_map(backend, [PIXELS[None, :64, :64].copy()] * 2, workers=2)
    assert both_inside.broken and not met
    np.testing.assert_array_equal(first, second)
