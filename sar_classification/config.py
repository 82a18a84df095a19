"""SAR classification's settings."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from common.config import Settings
from common.settings.kinds import BelowOne, Fraction
from common.settings.running import ModelSettings
from common.settings.training import OfflineSettings, TrainSettings


class ChipAugment(Settings):
    flips: bool = False
    """Mirror half of the chips. Shadows fall away from the radar, so this is not valid for every geometry."""
    turns: bool = False
    """Turn by a random multiple of 90 degrees, with the same caution."""
    shift: NonNegativeInt = 0
    """Move by up to this many pixels more than the crop has room for, mirroring the chip at its edge."""
    tilt: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Turn by up to this many degrees."""
    scale: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Zoom by up to this fraction."""
    gain: BelowOne = 0.0
    """Largest change of gain, and of its exponent."""
    speckle: Fraction = 0.0
    """Largest deviation of multiplicative noise."""
    mix: Literal["off", "cutmix", "central"] = "off"
    """Paste a square from another chip: cutmix mixes the labels by area; central keeps the centre and the label."""
    mix_chance: Fraction = 0.5
    mix_side: PositiveInt = 20
    kept_centre: PositiveInt = 32
    """The side of the centre that Central CutMix restores."""


class TrainConfig(TrainSettings):
    """Train a classifier of SAR chips on class folders or a CSV of labels."""

    model: str
    """A timm classifier, or mobilenetv2 or mobilenetv3_large."""
    train_list: Path | None = None
    """Train on only the chips that this file lists, one path a line."""
    chip_size: Annotated[int, Field(ge=16)] = 64
    """Chips are centred on a canvas of this side, cut or padded but never resized."""
    crop_size: Annotated[int, Field(ge=16)] = 56
    """The side that the network sees: a random crop in training, and the centre otherwise."""
    stem_stride: PositiveInt = 1
    """The stride of the network's first convolution."""
    fresh_stem: bool = False
    """Start that convolution from random weights, not from the sum of its pretrained colours."""
    sampling: Literal["natural", "under", "balanced"] = "natural"
    """under draws at most --class-limit chips of each class anew each epoch; balanced draws all classes equally."""
    class_limit: PositiveInt = 1400
    logit_adjustment: NonNegativeFloat = 0.0
    """Add this multiple of the log of each class's share of the draws to its logit in training."""
    label_smoothing: BelowOne = 0.0
    augment: ChipAugment = ChipAugment()

    @model_validator(mode="after")
    def _squares_fit(self) -> Self:
        if self.crop_size > self.chip_size:
            raise ValueError("--crop-size cannot be larger than --chip-size")
        return self


class AugmentConfig(OfflineSettings, TrainConfig):
    """Write augmented copies of a set of chips, or preview them."""


class PredictChipsSettings(ModelSettings):
    """Classify SAR chips, and write the challenge's results.csv."""

    input: Path
    """A chip, or a folder of them."""
    out: Path
    """A .csv file, or a folder for results.csv."""
    details: bool = False
    """Add each chip's file, its class's name and every class's probability."""
