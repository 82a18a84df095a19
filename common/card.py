"""The model card: all that prediction needs to know beside the weights."""

import colorsys
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from common.errors import UserError

FORMAT_VERSION = 1
CARD_KEY = "overflight"
"""Where an exported model keeps its card."""
NO_CLASS = 255
"""In masks: ignored in training and scoring, and nodata in results."""
RESULT_BANDS = "class", "confidence (%)"
"""How the rasters that prediction writes describe their band."""
GENERATED_NOTE = "These scores are on generated data, and say nothing about real imagery."

TaskName = Literal["detection", "segmentation", "road_segmentation", "sar_classification", "yolov1"]
Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]


class Category(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: int
    """The id in the training data, which outputs give back."""
    name: str
    colour: Colour

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))

    @property
    def is_background(self) -> bool:
        return self.name.lower() == "background"


def distinct_colour(index: int) -> str:
    """Hues a golden angle apart stay distinct for any number of classes."""
    channels = colorsys.hsv_to_rgb((0.12 + index * 0.381966) % 1, 0.9 if index % 2 else 0.7, 0.95)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


class ModelCard(BaseModel):
    format_version: int = FORMAT_VERSION
    task: TaskName
    model: str
    architecture: dict[str, Any] = {}
    """What the task needs, beyond the model's name, to build the network again."""
    classes: list[Category]
    bands: tuple[PositiveInt, ...] | Literal["rgb", "grey"] = "rgb"
    """Band numbers, or what the first bands must mean."""
    band_count: Annotated[int, Field(ge=2, le=255)] = 3
    """The bands that are read; 3 admits grey images too."""
    stretch: tuple[tuple[float, float], ...] | None = None
    """The values of deep images that become 0 and 255: a pair for each band, or one for all."""
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None = None
    """The finest and the coarsest training pixels, in metres."""
    zoom: PositiveFloat = 1.0
    tile_size: int = 1024
    overlap: int = 128
    input_size: tuple[int, int] | None = None
    """The height and width of a network that takes each image whole, at one size, and not in tiles."""
    flips: bool = True
    turns: bool = True
    """Whether mirrored and turned images are valid for the model, and so can serve as views."""
    quarter_turns: bool = True
    """Without these, `turns` stands for half turns alone."""
    thresholds: list[float] | None = None
    """A score floor for each class of boxes; for masks, what each class's probability is divided by."""
    nms_iou: float = 0.6
    """Boxes of one class that overlap by more than this are one object."""
    mask_coding: dict[str, Any] | None = None
    """How the training masks stood for the classes, so that evaluation reads others alike."""
    labelling: dict[str, Any] = {}
    """The settings with which training read its labels."""
    chip_reading: dict[Literal["decibels", "given"], bool] | None = None
    """Whether a SAR model's stretch is in decibels, and whether it applies to 8-bit chips too."""
    val_fraction: float = 0.15
    """The share that training held out if the data had no validation split, so that evaluation finds the same one."""
    merged_val: bool = False
    """Training took in the data's validation split, and held out a share of its own."""
    generated_data: bool = False

    @property
    def channels(self) -> int:
        """Of the network's input. The bands of an image with fewer than three are repeated."""
        return 1 if self.chip_reading else max(self.band_count, 3)

    @property
    def finds_boxes(self) -> bool:
        return self.task in ("detection", "yolov1")

    @property
    def finds_masks(self) -> bool:
        return self.task.endswith("segmentation")

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.classes]


def read_card(values: Any, path: Path) -> ModelCard:
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this version reads {FORMAT_VERSION}. Upgrade Overflight.")
    try:
        return ModelCard.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{path} has no valid Overflight model card. Use a run's best.pt, or an export.") from error
