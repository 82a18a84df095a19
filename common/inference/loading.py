"""Opening checkpoints and exported models, and choosing what runs them.

Importing torch takes longer than mapping a small scene, so a model that has been converted runs without it.
"""

import ctypes
import json
import sys
from contextlib import suppress
from functools import cached_property
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING

from common.cache import cache_folder, cached_folder, content_key, is_whole
from common.card import CARD_KEY, ModelCard, read_card
from common.errors import UserError, first_line, require
from common.files import read_json
from common.inference.backends import Backend, OnnxBackend, OpenVinoBackend, Wanted, wanted_precision
from common.settings.running import ModelOptions

if TYPE_CHECKING:
    from common.checkpoint import Checkpoint

# Converting takes some seconds once, which a single job of less work than this does not earn back.
_WORTH_CONVERTING_PIXELS = 8e6
_CONVERTED = {"openvino": "model.xml", "onnxruntime": "model.onnx"}
_CARD_FILE = "card.json"


class StoredModel:
    """A model file whose card has been read. The network is built only when a back end needs it."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        self.path = next(iter(sorted(path.glob("*.xml"))), path) if path.is_dir() else path
        self._options, self._device = options, _device_name(options.device)
        self._runtime = self._choose_runtime()
        self._exported: Backend | None = None
        self.card: ModelCard
        try:
            if self.path.is_file() and self.path.suffix.lower() in (".onnx", ".xml"):
                self._exported = self._open_export()
            elif self.path.is_file() and self._is_converted():
                self.card = read_card(read_json(self._conversion / _CARD_FILE), path)
            else:
                self.card = self._checkpoint.card
        except (UserError, OSError):
            raise
        except Exception as error:  # Each runtime has error classes of its own.
            raise UserError(
                f"{path} is damaged, or was not made by `overflight export` ({first_line(error)})."
            ) from error

    def backend(self, pixels: float) -> Backend:
        """The back end for about this many pixels of work."""
        if self._exported:
            return self._exported
        if self._runtime and self._options.backend != "auto":
            return self._converted(self._runtime, pixels)
        try:
            if self._runtime and self._is_worth_converting(pixels):
                return self._converted(self._runtime, pixels)
        except (UserError, OSError) as error:
            print(f"Running with torch. {error}")
            with suppress(OSError):
                self._mark.write_text(str(error), encoding="utf-8")
        from common.device import choose_device
        from common.inference.torch_backend import TorchBackend

        return TorchBackend(self._checkpoint.network(), choose_device(self._options.device), self._precision)

    @property
    def _precision(self) -> Wanted:
        return wanted_precision(self.card, self._options.precision)

    @property
    def _mark(self) -> Path:
        """It exists once the model has been used, and holds the error if converting failed."""
        return self._conversion.with_suffix(".used")

    def _is_converted(self) -> bool:
        with suppress(OSError):  # torch needs no cache.
            return bool(self._runtime) and is_whole(self._conversion)
        return False

    def _is_worth_converting(self, pixels: float) -> bool:
        """A model that is used a second time will be used again."""
        again = self._mark.exists() and not self._mark.stat().st_size
        self._mark.touch()
        return again or self._is_converted() or pixels >= _WORTH_CONVERTING_PIXELS

    def _choose_runtime(self) -> str | None:
        if self._options.backend == "auto":
            return next(filter(util.find_spec, _CONVERTED), None) if self._device == "cpu" else None
        runtime = {"openvino": "openvino", "onnx": "onnxruntime"}.get(self._options.backend)
        return runtime and require(runtime, "export").__name__

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        from common.checkpoint import load_checkpoint
        from common.inference.torchscript import is_traced, read_traced

        return read_traced(self.path) if is_traced(self.path) else load_checkpoint(self.path)

    @cached_property
    def _conversion(self) -> Path:
        assert self._runtime is not None
        versions = metadata.version("overflight"), require(self._runtime, "export").__version__
        return cache_folder("converted") / content_key([self.path], (self._runtime, _CARD_FILE, *versions))

    def _converted(self, runtime: str, pixels: float) -> Backend:
        def convert(folder: Path) -> None:
            from common.inference.export import write_onnx, write_openvino

            print(f"Converting {self.path} for {runtime}, once.")
            write = write_openvino if runtime == "openvino" else write_onnx
            write(self._checkpoint, folder / _CONVERTED[runtime], None)
            (folder / _CARD_FILE).write_text(self.card.model_dump_json(), encoding="utf-8")

        path = cached_folder("converted", self._conversion.name, convert) / _CONVERTED[runtime]
        if runtime == "onnxruntime":
            return OnnxBackend(path, self._device)
        # A mask network's activations take hundreds of megabytes a tile, and one tile keeps the cores busy.
        side_by_side = not self.card.finds_masks and pixels > 2 * self.card.tile_size**2
        model = require(runtime, "export").Core().read_model(path)
        return OpenVinoBackend(model, self._precision, streams=side_by_side)

    def _open_export(self) -> Backend:
        if self.path.suffix.lower() == ".xml":
            model = require("openvino", "export").Core().read_model(self.path)
            self.card = read_card(json.loads(model.get_rt_info(CARD_KEY).astype(str)), self.path)
            return OpenVinoBackend(model, self._precision, streams=False)
        backend = OnnxBackend(self.path, self._device)
        facts = backend.session.get_modelmeta().custom_metadata_map
        self.card = read_card(json.loads(facts.get(CARD_KEY, "null")), self.path)
        return backend


def _device_name(chosen: str) -> str:
    if chosen == "cpu" or (chosen == "auto" and not _may_have_gpu()):
        return "cpu"
    from common.device import choose_device

    return str(choose_device(chosen))


def _may_have_gpu() -> bool:
    """False only where torch would find none: not a Mac, and without AMD's or NVIDIA's driver."""
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    return sys.platform == "darwin" or any(Path("/dev", name).exists() for name in ("kfd", "dxg"))


def open_models(paths: list[Path], options: ModelOptions, task: str | None = None) -> list[StoredModel]:
    """One model, or an ensemble whose members take the same images and know the same classes."""
    models = [StoredModel(path, options) for path in paths]
    first = models[0]
    for model in models:
        if model.card.task != (task or first.card.task):
            raise UserError(f"{model.path} is a {model.card.task} model. Use the scripts in {model.card.task}/.")
        sizes = first.card.pixel_size, model.card.pixel_size
        if sizes[0] and sizes[1] and max(sizes[0][0] / sizes[1][1], sizes[1][0] / sizes[0][1]) > 1.25:
            raise UserError(f"{first.path} and {model.path} cannot be an ensemble: they learned different pixel sizes.")
        for fact in ("names", "bands", "band_count", "stretch", "zoom", "input_size"):
            if getattr(model.card, fact) != getattr(first.card, fact):
                raise UserError(
                    f"{first.path} and {model.path} cannot be an ensemble: their {fact} differ "
                    f"({getattr(first.card, fact)} and {getattr(model.card, fact)})."
                )
    return models
