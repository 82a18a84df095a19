"""The settings of the commands that run a trained model."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from common.config import Settings
from common.settings.data import ImagerySettings, LabelSettings
from common.settings.kinds import Fraction, Precision, Side

BackendName = Literal["auto", "torch", "openvino", "onnx"]


class ModelOptions(ImagerySettings):
    """How a trained model is run. Unset values come from its card."""

    device: str = "auto"
    """auto (CUDA, then MPS, then CPU), cpu, mps, cuda or cuda:N."""
    backend: BackendName = "auto"
    """What runs a checkpoint. On a CPU, auto takes the fastest installed one for the amount of work."""
    precision: Precision | Literal["auto"] = "auto"
    """auto is bf16 for the default networks of masks and SAR on a CPU that has it natively, and otherwise fp32."""
    tta: bool = False
    """Combine the eight flips and turns."""
    tta_scales: Annotated[list[Annotated[float, Field(ge=0.25, le=4)]], Field(min_length=1)] = [1.0, 0.8, 1.25]
    """The scales that a detector's views take in turn."""
    resample: bool = True
    """Resample scenes to the pixel size that the model was trained on."""
    tile_size: Side | None = None
    """Largest side of a tile."""
    overlap: Annotated[int, Field(ge=0, multiple_of=32)] | None = None
    """Pixels that neighbouring tiles share."""
    batch_size: PositiveInt | None = None
    """Tiles in one pass."""


class ModelSettings(ModelOptions):
    checkpoint: list[Path]
    """A checkpoint or an exported model; several make an ensemble."""


class EvaluateSettings(ModelSettings):
    """Score a model on labelled data, and write metrics.json and report.html."""

    data: str
    """The data set's folder."""
    split: str = "val"
    """train, val, test or all."""
    out: Path
    """The folder for the results."""


class EvaluateLabelsSettings(EvaluateSettings, LabelSettings):
    """Score a model on labelled images, and write metrics.json and report.html."""


class PredictSettings(ModelSettings):
    input: Path
    """An image or scene, or a folder of them."""
    out: Path
    """A file, whose extension picks the format, or a folder for one result an input."""
    overlays: bool | None = None
    """Draw the results on the images. By default, only when --out is a folder."""


class PredictBoxesSettings(PredictSettings):
    """Find objects in images or whole scenes, and write COCO results (.json), .csv, .gpkg or .geojson."""

    conf: Fraction | None = None
    """The score floor. By default the model's own, and 0.001 for COCO results."""
    iou: Fraction | None = None
    """Boxes of one class that overlap by more than this are one object. By default the model's own."""
    image_ids: Path | None = None
    """A COCO-style list of images, which gives COCO results their image ids."""
    format: Literal["json", "csv", "gpkg", "geojson"] | None = None
    """The format of the results in a folder. By default gpkg for georeferenced inputs, and csv for others."""


class ExportSettings(Settings):
    """Export a checkpoint for another runtime, and check that it gives the same outputs."""

    checkpoint: Path
    format: Literal["onnx", "openvino", "torchscript", "ultralytics"]
    out: Path
    """A file, or a folder to put it in."""
    tile_size: Side | None = None
    """The one size of input that it takes. By default 512 for ONNX, and any size for the others."""


class DemoSettings(ModelSettings):
    """Try models in a browser, on a page that only this machine can reach."""

    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """By default, the first free one from 7860."""
    max_upload_mb: PositiveInt = 200
