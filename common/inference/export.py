"""Writing a checkpoint's network for other runtimes. A file is kept only if it gives the network's own outputs."""

import importlib
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from common.card import CARD_KEY, ModelCard
from common.checkpoint import Checkpoint, load_checkpoint
from common.data.painter import paint
from common.errors import UserError, first_line, require
from common.files import atomic
from common.inference.arrays import Array
from common.inference.backends import OnnxBackend, OpenVinoBackend
from common.inference.boxes import score_floors
from common.inference.torch_backend import TorchBackend
from common.inference.torchscript import save_traced
from common.settings.running import ExportSettings

_ONNX_SIDE = 512
# The newest that the ONNX Runtime 1.17 of QGIS's Deepness reads.
_ONNX_IR_VERSION = 9
_ONNX_OPSET = 18
_TOLERANCE = 2e-3
_SUFFIXES = {"onnx": ".onnx", "openvino": ".xml", "torchscript": ".torchscript", "ultralytics": ".pt"}


def export(settings: ExportSettings) -> Path:
    checkpoint, out, suffix = load_checkpoint(settings.checkpoint), settings.out, _SUFFIXES[settings.format]
    if out.is_dir() or not out.suffix:
        out = out / f"{settings.checkpoint.stem}{suffix}"
    if out.suffix != suffix and (settings.format, out.suffix) != ("torchscript", ".pt"):
        raise UserError(f"--out must be a folder or end in {suffix} for this format.")
    if out.suffix == ".pt" and _is_checkpoint(out):
        raise UserError(f"{out} is a checkpoint, and the export would replace it. Choose another --out.")
    with atomic(out) as scratch:
        if settings.format == "ultralytics":
            if checkpoint.card.task != "detection":
                raise UserError(
                    f"{settings.checkpoint} is a {checkpoint.card.task} model, which Ultralytics cannot run."
                )
            importlib.import_module("detection.export").write_ultralytics(checkpoint, scratch)
        elif settings.format == "onnx":
            write_onnx(checkpoint, scratch, settings.tile_size or min(checkpoint.card.tile_size, _ONNX_SIDE))
        elif settings.format == "torchscript":
            write_torchscript(checkpoint, scratch, settings.tile_size)
        else:
            write_openvino(checkpoint, scratch, settings.tile_size)
            scratch.with_suffix(".bin").replace(out.with_suffix(".bin"))
    return out


def _is_checkpoint(path: Path) -> bool:
    try:
        load_checkpoint(path)
    except UserError:
        return False
    return True


def write_onnx(checkpoint: Checkpoint, path: Path, side: int | None) -> None:
    """Without a `side`, here and below, the model takes tiles of any size."""
    onnx = require("onnx", "export")
    network = checkpoint.network()
    side = checkpoint.card.input_size[0] if checkpoint.card.input_size else side
    with _converting("ONNX"):
        # The tracing exporter takes seconds where the newer one takes a minute, and keeps sizes free.
        torch.onnx.export(
            network,
            (_example(checkpoint.card, side),),
            path,
            input_names=["images"],
            output_names=["output"],
            opset_version=_ONNX_OPSET,
            dynamic_axes=None if side else {"images": {2: "height", 3: "width"}, "output": {2: "rows"}},
            dynamo=False,
        )
        model = onnx.load(path)
        model.ir_version = min(model.ir_version, _ONNX_IR_VERSION)
        facts = {key: json.dumps(value) for key, value in _deepness_facts(checkpoint.card, side).items()}
        onnx.helper.set_model_props(model, facts | {CARD_KEY: checkpoint.card.model_dump_json()})
        onnx.save(model, path)
        check_export(checkpoint.card, network, OnnxBackend(path), side)


def write_openvino(checkpoint: Checkpoint, path: Path, side: int | None) -> None:
    openvino = require("openvino", "export")
    network = checkpoint.network()
    with _converting("OpenVINO"):
        example = _example(checkpoint.card, side)
        traced = torch.jit.trace(network, example, check_trace=False)
        # On one small image at a time, a network would spend its time fetching its weights.
        batch = -1 if checkpoint.card.input_size else 1
        shape = [batch, *_shape(checkpoint.card, side, (-1, -1))]
        model = openvino.convert_model(traced, example_input=example, input=shape)
        model.set_rt_info(checkpoint.card.model_dump_json(), CARD_KEY)
        openvino.save_model(model, path, compress_to_fp16=False)
        backend = OpenVinoBackend(openvino.Core().read_model(path), streams=False)
        check_export(checkpoint.card, network, backend, side, count=2 if backend.batch_pixels else 1)


def write_torchscript(checkpoint: Checkpoint, path: Path, side: int | None) -> None:
    network = checkpoint.network()
    with _converting("TorchScript"):
        traced = torch.jit.trace(network, _example(checkpoint.card, side), check_trace=False)
        save_traced(traced, network, checkpoint.card, path)
        check_export(checkpoint.card, network, TorchBackend(torch.jit.load(path), torch.device("cpu")), side)


def check_export(
    card: ModelCard, network: nn.Module, exported: Callable[[np.ndarray], Array], side: int | None, count: int = 1
) -> None:
    """Compare on a painted scene, of another size than the traced one if sizes are free."""
    channels, height, width = _shape(card, side, (224, 288))
    tiles = paint(np.random.default_rng(0), width, height).pixels[None].take(range(channels), 3, mode="wrap")
    tiles = np.concatenate([tiles, 255 - tiles])[:count]
    expected, actual = TorchBackend(network, torch.device("cpu"))(tiles), torch.as_tensor(exported(tiles))
    if actual.shape != expected.shape:
        raise UserError(
            f"The export gives outputs of shape {list(actual.shape)}, not {list(expected.shape)}. Try --tile-size."
        )
    # Rounding may flip a pooling's choice between equal values, so a few outputs may differ.
    wrong = float((~torch.isclose(actual, expected, _TOLERANCE, _TOLERANCE)).float().mean())
    if wrong > 0.002:
        raise UserError(
            f"The export differs from the model in {wrong:.1%} of its outputs, and was not kept. Try --tile-size."
        )


def _shape(card: ModelCard, side: int | None, free: tuple[int, int]) -> tuple[int, int, int]:
    """The channels, height and width of an input, which is `free` unless the model or `side` fixes it."""
    height, width = card.input_size or ((side, side) if side else free)
    return card.channels, height, width


def _example(card: ModelCard, side: int | None) -> Tensor:
    return torch.zeros(1, *_shape(card, side, (256, 256)))


@contextmanager
def _converting(target: str) -> Iterator[None]:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # Tracing warns of every size it reads; the check shows whether that matters.
        try:
            yield
        except (UserError, OSError):
            raise
        except Exception as error:  # Each converter has error classes of its own.
            raise UserError(
                f"This network cannot be converted to {target} ({first_line(error)}). Try another format."
            ) from error


def _deepness_facts(card: ModelCard, side: int | None) -> dict[str, object]:
    if card.channels == 1 or len(set(card.input_size or ())) > 1:
        return {}  # Deepness takes square RGB tiles.
    detects = card.finds_boxes
    facts: dict[str, object] = {
        "model_type": "Detector" if detects else "Segmentor",
        "class_names": dict(enumerate(card.names)),
        # Deepness's code and its documentation name this key differently.
        "tile_size": side,
        "tiles_size": side,
        "tiles_overlap": 20 if detects else 15,
        # The network normalises its own input.
        "standardization_mean": [0.0] * card.channels,
        "standardization_std": [1.0] * card.channels,
    }
    if card.pixel_size:
        facts["resolution"] = round(100 * float(np.mean(card.pixel_size)) / card.zoom, 2)
    if detects:
        facts |= {
            "det_type": "YOLO_Ultralytics",
            "det_conf": float(score_floors(card, None).min()),
            "det_iou_thresh": card.nms_iou,
        }
    return facts
