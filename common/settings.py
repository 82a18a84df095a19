"""The settings that every task's scripts have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from common.card import TaskName
from common.config import Settings, find_config, read_flags, resolve
from common.errors import UserError
from common.threads import is_first_process

AUTO = 0
"""The batch size that stands for "as many as fit"."""

T = TypeVar("T", bound="TrainSettings")
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=32, multiple_of=32)]
Precision = Literal["fp32", "fp16", "bf16"]
BackendName = Literal["auto", "torch", "openvino", "onnx"]


def _rising(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("give the low value, then a higher one")
    return limits


Limits = Annotated[tuple[float, float], AfterValidator(_rising)]


class ImagerySettings(Settings):
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """Numbers, from 1, of the bands to use, with red, green and blue first. By default the file's own tags decide."""
    stretch: Limits | None = None
    """The values of 16-bit and float images to show as black and white. By default, fitted in training."""
    pixel_size: PositiveFloat | None = None
    """Metres a pixel of the images, where their georeference is missing or wrong."""


class LabelSettings(ImagerySettings):
    labels: list[Path] = []
    """Label files or folders that are not in the data's folder, such as the vector layers of a raster."""
    layers: list[str] = []
    """The vector layers to use. By default, all."""
    class_field: str | None = None
    """The layers' field that holds the class. By default one named like "class", or else each layer is a class."""
    labelled_area: Path | None = None
    """Polygons around the ground that is fully labelled; the rest is left out. By default, a layer named so."""
    line_width: PositiveFloat | None = None
    """Metres that lines are wide."""
    point_size: PositiveFloat | None = None
    """Metres across the square around each point."""
    clip_boxes: bool = False
    """Cut boxes to their image however far outside it they reach, and not only by a rounding error."""

    @field_validator("labels", "layers", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def labelling(self) -> dict[str, Any]:
        """What a model card keeps, so that evaluation reads labels as training did."""
        kept = "class_field", "line_width", "point_size", "clip_boxes"
        return {name: value for name in kept if (value := getattr(self, name))}

    def as_in_training(self, labelling: dict[str, Any]) -> Self:
        return self.model_copy(update=LabelSettings.model_validate(labelling).labelling() | self.labelling())


class ColourSettings(Settings):
    brightness: Fraction = 0.2
    """Largest change of gain."""
    contrast: Fraction = 0.2
    """Largest change of contrast."""
    saturation: Fraction = 0.3
    """Largest change of saturation."""
    tint: Fraction = 0.03
    """Largest change of one band's gain."""
    noise: Fraction = 0.0
    """Largest deviation of Gaussian noise, on a 0-1 scale."""


class AugmentSettings(ColourSettings):
    flips: bool = True
    """Mirror half of the images."""
    turns: bool = True
    """Turn by a random multiple of 90 degrees."""
    scale: Annotated[float, Field(ge=0, le=0.75)] = 0.25
    """Zoom by up to this fraction, in or out."""


class TrainSettings(ImagerySettings):
    data: str
    """The data set's folder, a raster that has --labels, or generated:N for N generated scenes."""
    out: Path | None = None
    """The run's folder. By default, a new one under runs/."""
    resume: bool = False
    """Continue the run in --out, or the latest run, with its own settings."""
    model: str
    """The network."""
    weights: str | None = "pretrained"
    """pretrained, none for random weights, a checkpoint, or a timm model's .safetensors file."""
    epochs: PositiveInt = 100
    """Length of the schedule."""
    max_minutes: PositiveFloat | None = None
    """Fit the whole schedule, and the final scoring, into this time."""
    batch_size: Annotated[NonNegativeInt, BeforeValidator(lambda size: AUTO if size == "auto" else size)] = 16
    """Images in one pass of each process, or auto for as many as fit."""
    accumulate: PositiveInt = 1
    """Passes in one optimizer step."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    """Peak learning rate."""
    backbone_lr_factor: NonNegativeFloat = 1.0
    """A pretrained backbone's rate, as a fraction of --lr."""
    momentum: BelowOne = 0.9
    """SGD's momentum, or Adam's first beta."""
    nesterov: bool = True
    """Use Nesterov's momentum with SGD."""
    weight_decay: NonNegativeFloat = 0.01
    """Applied to kernels and matrices, not to biases and norms."""
    schedule: Literal["cosine", "linear", "step", "restarts", "plateau", "constant"] = "cosine"
    warmup: BelowOne = 0.05
    """The fraction of the run over which the rate rises."""
    final_lr_factor: Fraction = 0.01
    """The lowest rate, as a fraction of the peak."""
    milestones: list[Fraction] = [0.6, 0.85]
    """The fractions of the run at which the step schedule drops."""
    drop_factor: Fraction = 0.1
    """What the step and plateau schedules multiply the rate by."""
    restart_epochs: PositiveFloat = 5
    """Length of the first cycle of restarts; each next one is twice as long."""
    plateau_patience: NonNegativeInt = 3
    """Validations without a better score that the plateau schedule tolerates."""
    average_decay: BelowOne = 0.999
    """Decay of the moving average of weights that is scored and saved; 0 turns it off."""
    clip_norm: PositiveFloat | None = 10.0
    """Largest norm of the gradient."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better score."""
    validate_every: PositiveInt = 1
    """Epochs between validations."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share that is split off when the data has no validation split."""
    seed: NonNegativeInt = 0
    device: str = "auto"
    """auto (CUDA, then MPS, then CPU), cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    on_cpu: dict[str, Any] = {}
    """Values that replace the config's own when training runs on a CPU. Flags still come last."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Train a run for each combination of these values and compare them, as in '{lr: [1e-3, 3e-4], seed: [0, 1]}'."""
    variants: dict[Annotated[str, Field(pattern=r"^\w[\w .+-]*$")], dict[str, Any]] = {}
    """Named sets of changes, each of which is a run of the sweep."""
    cuda_graph: bool = True
    """Capture the network in a CUDA graph."""
    compile: bool = False
    """Use torch.compile, which takes a minute or two before the first step."""


class LabelledTrainSettings(TrainSettings, LabelSettings):
    """For the tasks whose labels are boxes or masks."""


class TiledTrainSettings(LabelledTrainSettings):
    crop_size: Side = 512
    """Side of the training crops that the network sees."""
    zoom: PositiveFloat = 1.0
    """Enlarge the images by this factor, in training and prediction alike."""
    crops_per_epoch: PositiveInt | None = None
    """By default, as many as the training images hold."""
    class_weight_power: NonNegativeFloat = 0.0
    """Weigh each class in the loss by its share of the pixels or boxes to minus this power; 1 balances them."""
    class_weights: dict[str, NonNegativeFloat] = {}
    """Factors on those weights, by class name."""
    freeze_to_stride: NonNegativeInt = 0
    """Keep a pretrained timm backbone's layers up to this stride as they are, if it takes its own three bands."""
    tile_size: Side = 1024
    """Largest side of a tile in prediction; stored in the model card."""
    overlap: Annotated[int, Field(ge=0, multiple_of=32)] = 128
    """Pixels that neighbouring tiles share in prediction; stored in the model card."""


class OfflineSettings(Settings):
    """Mixed into a task's training settings, so that `augment.py` reads the same configs."""

    out: Path | None = None
    """A new folder for the augmented data set, or for the preview."""
    copies: NonNegativeInt = 3
    """Randomly augmented copies of each training image."""
    preview: bool = False
    """Write only preview.jpg, a sheet of examples."""

    def destination(self, source: Path) -> Path:
        if self.out is None:
            raise UserError("--out is required.")
        if getattr(self, "bands", None):
            raise UserError(
                'The copies would have "bands" applied twice in training. Let training augment such images.'
            )
        if self.out.resolve().is_relative_to(source.resolve()):
            raise UserError(
                f"{self.out} is inside the data set, and would be read as part of it. Choose another --out."
            )
        return self.out


class ModelOptions(ImagerySettings):
    """How a trained model is run. Unset values come from its card."""

    device: str = "auto"
    """auto (CUDA, then MPS, then CPU), cpu, mps, cuda or cuda:N."""
    backend: BackendName = "auto"
    """What runs a checkpoint. On a CPU, auto takes the fastest installed one for the amount of work."""
    precision: Precision = "fp32"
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


class InspectSettings(LabelSettings):
    """Count a data set's classes, draw its labels, and list its faults and what its splits share."""

    positional = ("path",)
    path: Path
    """A data set's folder, or a raster that has --labels."""
    task: TaskName | None = None
    """Whose data it is. By default told from the files; vector layers are taken as boxes."""
    config: str | None = None
    """A training config, for the classes of colour masks."""
    out: Path | None = None
    """The folder for report.html and faults.csv. By default, inspection/NAME."""

    def over_config(self, schema: type[T]) -> T:
        given = self.model_dump(include=set(LabelSettings.model_fields), exclude_unset=True)
        return resolve(
            schema, find_config(self.config) if self.config else None, given | {"data": str(self.path), "model": ""}
        )


class DemoSettings(ModelSettings):
    """Try models in a browser, on a page that only this machine can reach."""

    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """By default, the first free one from 7860."""
    max_upload_mb: PositiveInt = 200


def parse_training(schema: type[T], argv: Sequence[str] | None, default: str) -> T:
    """Like `parse`, but `out` is always set, and a resumed run starts from its own settings."""
    flags, name = read_flags(schema, argv, default)
    config = find_config(name or default)
    settings = resolve(schema, config, flags)
    stem = f"demo-{config.stem}" if config.parent.name == "demo" else config.stem
    names = [Path("runs", stem), *(Path("runs", f"{stem}-{number}") for number in range(2, 10_000))]
    if not settings.resume:
        settings.out = settings.out or next(path for path in names if not path.exists())
        return settings
    out = settings.out or next((path for path in reversed(names) if path.exists()), names[0])
    if not is_first_process():  # It gets the first one's settings, and may not see its disk.
        settings.out = out
        return settings
    if not (out / "config.yaml").is_file():
        raise UserError(f"There is no run to resume in {out}. Give its folder as --out, or drop --resume.")
    return resolve(schema, config if name else out / "config.yaml", flags | {"out": out, "resume": True})
