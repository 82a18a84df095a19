"""YOLOv1's settings."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from common.settings.kinds import BelowOne, Side
from common.settings.training import ColourSettings, LabelledTrainSettings, OfflineSettings


class YoloAugment(ColourSettings):
    scale: Annotated[float, Field(ge=0, le=0.75)] = 0.2
    """Stretch each axis by up to this fraction."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.2
    """Move by up to this fraction of the image."""
    flips: bool = True
    """Mirror half of the images, left to right."""
    turns: bool = False
    """Turn half of the images upside down, which suits overhead and microscope images."""


class TrainConfig(LabelledTrainSettings):
    """Train YOLOv1 on VOC, COCO or YOLO labels."""

    flag_aliases = {"S": "grid", "B": "boxes_per_cell"}
    dataset_name: str | None = None
    """Short for --data data/NAME."""
    merge_val: bool = False
    """Train on the validation split too, as the paper does, holding out only --val-fraction."""
    model: Literal["darknet24", "darknet19", "resnet18", "resnet34", "resnet50"]
    """The backbone. Only the ResNets have pretrained weights."""
    head: Literal["connected", "convolutional"] = "convolutional"
    """The paper's fully connected head, or one of convolutions alone."""
    input_img_h: Side = 448
    input_img_w: Side = 448
    grid: PositiveInt = 7
    """S: the cells along each side."""
    boxes_per_cell: PositiveInt = 2
    """B: the boxes that each cell predicts."""
    dropout: BelowOne = 0.5
    """After the first fully connected layer."""
    coordinate_weight: NonNegativeFloat = 5.0
    no_object_weight: NonNegativeFloat = 0.5
    cross_entropy: bool = False
    """Learn the convolutional head's confidences and classes by cross-entropy, not by the paper's squares."""
    freeze_to_stride: NonNegativeInt = 0
    """Keep a pretrained ResNet's layers up to this stride as they are, which saves their backward pass."""
    augment: YoloAugment = YoloAugment()

    @model_validator(mode="after")
    def _named_data(self) -> Self:
        if self.dataset_name:
            # The reference's scripts always pass the name, also beside a folder of the user's choice.
            self.data = str(Path("data", self.dataset_name)) if self.data == "data/voc" else self.data
            self.dataset_name = None
        return self


class AugmentConfig(OfflineSettings, TrainConfig):
    """Write augmented copies of a data set in VOC's layout, or preview them."""
