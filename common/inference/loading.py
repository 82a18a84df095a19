"""Opening checkpoints and exported models, and choosing what runs them."""

import hashlib
import json
import zipfile
from importlib import metadata, util
from pathlib import Path

import torch

from common.card import CARD_KEY, ModelCard
from common.checkpoint import Checkpoint, load_checkpoint, read_card
from common.device import choose_device
from common.errors import UserError, first_line, require
from common.files import atomic, cache_folder, file_digest, remove_unused
from common.inference.backends import Backend, OnnxBackend, OpenVinoBackend, TorchBackend
from common.settings import ModelOptions

# Converting takes some seconds once, which less work than this does not earn back.
_WORTH_CONVERTING_PIXELS = 8e6


class StoredModel:
    """A model file whose card has been read. The network is built only when a back end needs it."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        self.path = next(iter(sorted(path.glob("*.xml"))), path) if path.is_dir() else path
        self._options, self._device = options, choose_device(options.device)
        self._checkpoint: Checkpoint | None = None
        self._exported: Backend | None = None
        if self.path.is_file() and (self.path.suffix.lower() in (".onnx", ".xml") or _is_torchscript(self.path)):
            try:
                self._exported, card = self._open_export()
            except UserError:
                raise
            except Exception as error:  # Each runtime has error classes of its own.
                raise UserError(
                    f"{path} is damaged, or was not made by `overflight export` ({first_line(error)})."
                ) from error
            self.card: ModelCard = read_card(json.loads(card or "null"), path)
        else:
            self._checkpoint = load_checkpoint(path)
            self.card = self._checkpoint.card

    def backend(self, pixels: float) -> Backend:
        """The back end for about this many pixels of work."""
        if self._exported:
            return self._exported
        assert self._checkpoint is not None
        name = self._options.backend
        if name == "auto" and self._device.type == "cpu":
            runtime = next((name for name in ("openvino", "onnxruntime") if util.find_spec(name)), None)
            if runtime and (pixels >= _WORTH_CONVERTING_PIXELS or self._cache(runtime).exists()):
                try:
                    return self._converted(runtime, pixels)
                except UserError as error:
                    print(f"Running with torch. {error}")
        elif name in ("openvino", "onnx"):
            return self._converted("onnxruntime" if name == "onnx" else name, pixels)
        return TorchBackend(self._checkpoint.network(), self._device, self._options.precision)

    def _converted(self, runtime: str, pixels: float) -> Backend:
        module = require(runtime, "export")
        folder = self._cache(runtime)
        if not folder.exists():
            from common.inference.export import write_onnx, write_openvino

            assert self._checkpoint is not None
            print(f"Converting {self.path} for {runtime}, once.")
            remove_unused(folder.parent)
            with atomic(folder) as scratch:
                scratch.mkdir()
                write, name = (write_openvino, "model.xml") if runtime == "openvino" else (write_onnx, "model.onnx")
                write(self._checkpoint, scratch / name, None)
        folder.touch()
        if runtime == "onnxruntime":
            return OnnxBackend(folder / "model.onnx", self._device)
        # A mask network's activations take hundreds of megabytes a tile, and one tile keeps the cores busy.
        side_by_side = self.card.mask_coding is None and pixels > 2 * self.card.tile_size**2
        model = module.Core().read_model(folder / "model.xml")
        return OpenVinoBackend(model, self._options.precision, streams=side_by_side)

    def _cache(self, runtime: str) -> Path:
        versions = metadata.version("overflight"), require(runtime, "export").__version__
        key = hashlib.sha256(repr((file_digest(self.path), runtime, versions)).encode())
        return cache_folder("converted") / key.hexdigest()[:32]

    def _open_export(self) -> tuple[Backend, str | bytes | None]:
        suffix, precision = self.path.suffix.lower(), self._options.precision
        if suffix == ".xml":
            model = require("openvino", "export").Core().read_model(self.path)
            return OpenVinoBackend(model, precision, streams=False), model.get_rt_info(CARD_KEY).astype(str)
        if suffix == ".onnx":
            backend = OnnxBackend(self.path, self._device)
            return backend, backend.session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
        extras = {CARD_KEY: "", "side": ""}
        # Tracing fixed the device and the batch size.
        scripted = TorchBackend(torch.jit.load(self.path, _extra_files=extras), torch.device("cpu"))
        scripted.batch_pixels = 0
        scripted.fixed_side = int(extras["side"]) or None
        return scripted, extras[CARD_KEY]


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(f"/extra/{CARD_KEY}") for name in archive.namelist())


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
