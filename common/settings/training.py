"""The settings of training and of offline augmentation that the tasks share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from common.config import Settings, find_config, read_flags, resolve
from common.errors import UserError
from common.settings.data import ImagerySettings, LabelSettings
from common.settings.kinds import BelowOne, Fraction, Side
from common.threads import is_first_process

AUTO = 0
"""The batch size that stands for "as many as fit"."""


T = TypeVar("T", bound="TrainSettings")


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
