"""Opening checkpoints and exported models, and choosing what runs them."""

import json
from importlib import metadata, util
from pathlib import Path

from common.cache import cache_folder, cached_folder, content_key
from common.card import CARD_KEY, ModelCard
from common.checkpoint import Checkpoint, load_checkpoint, read_card
from common.device import choose_device
from common.errors import UserError, first_line, require
from common.inference.backends import Backend, OnnxBackend, OpenVinoBackend, TorchBackend
from common.inference.torchscript import is_traced, read_traced
from common.settings.running import ModelOptions

# Converting takes some seconds once, which less work than this does not earn back.
_WORTH_CONVERTING_PIXELS = 8e6


class StoredModel:
    """A model file whose card has been read. The network is built only when a back end needs it."""

    def __init__(self, path: Path, options: ModelOptions) -> None:
        self.path = next(iter(sorted(path.glob("*.xml"))), path) if path.is_dir() else path
        self._options, self._device = options, choose_device(options.device)
        self._checkpoint: Checkpoint | None = None
        self._exported: Backend | None = None
        try:
            if self.path.is_file() and self.path.suffix.lower() in (".onnx", ".xml"):
                self._exported, card = self._open_export()
                self.card: ModelCard = read_card(json.loads(card or "null"), path)
            else:
                self._checkpoint = read_traced(path) if is_traced(path) else load_checkpoint(path)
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
        assert self._checkpoint is not None
        name = self._options.backend
        if name == "auto" and self._device.type == "cpu":
            runtime = next((name for name in ("openvino", "onnxruntime") if util.find_spec(name)), None)
            if runtime and (
                pixels >= _WORTH_CONVERTING_PIXELS or (cache_folder("converted") / self._key(runtime)).exists()
            ):
                try:
                    return self._converted(runtime, pixels)
                except UserError as error:
                    print(f"Running with torch. {error}")
        elif name in ("openvino", "onnx"):
            return self._converted("onnxruntime" if name == "onnx" else name, pixels)
        return TorchBackend(self._checkpoint.network(), self._device, self._options.precision)

    def _converted(self, runtime: str, pixels: float) -> Backend:
        module = require(runtime, "export")

        def convert(folder: Path) -> None:
            from common.inference.export import write_onnx, write_openvino

            assert self._checkpoint is not None
            print(f"Converting {self.path} for {runtime}, once.")
            write, name = (write_openvino, "model.xml") if runtime == "openvino" else (write_onnx, "model.onnx")
            write(self._checkpoint, folder / name, None)

        folder = cached_folder("converted", self._key(runtime), convert)
        if runtime == "onnxruntime":
            return OnnxBackend(folder / "model.onnx", self._device)
        # A mask network's activations take hundreds of megabytes a tile, and one tile keeps the cores busy.
        side_by_side = not self.card.finds_masks and pixels > 2 * self.card.tile_size**2
        model = module.Core().read_model(folder / "model.xml")
        return OpenVinoBackend(model, self._options.precision, streams=side_by_side)

    def _key(self, runtime: str) -> str:
        return content_key(
            [self.path], (runtime, metadata.version("overflight"), require(runtime, "export").__version__)
        )

    def _open_export(self) -> tuple[Backend, str | bytes | None]:
        suffix, precision = self.path.suffix.lower(), self._options.precision
        if suffix == ".xml":
            model = require("openvino", "export").Core().read_model(self.path)
            return OpenVinoBackend(model, precision, streams=False), model.get_rt_info(CARD_KEY).astype(str)
        backend = OnnxBackend(self.path, self._device)
        return backend, backend.session.get_modelmeta().custom_metadata_map.get(CARD_KEY)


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
