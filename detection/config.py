"""Detection's settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from common.config import Settings
from common.settings.data import LabelSettings
from common.settings.kinds import Fraction, Side
from common.settings.training import AugmentSettings, OfflineSettings, TiledTrainSettings

Pipeline = list[dict[str, dict[str, Any]]]
Factor = NonNegativeInt | Literal["auto"]

_TURNS_AND_FLIPS: Pipeline = [{"SquareSymmetry": {"p": 1}}]
_CLASSIC: Pipeline = [
    {"RandomBrightnessContrast": {"p": 0.5}},
    {"Blur": {"blur_limit": 3, "p": 0.3}},
    {"CLAHE": {"p": 0.3}},
]


class ClassRule(Settings):
    """Replaces the augmentation of crops that show a class. Where rules meet, the mildest value wins."""

    colour: NonNegativeFloat | None = None
    """A factor on brightness, contrast, saturation and tint."""
    blur: Fraction | None = None
    sharpen: Fraction | None = None


class DetectionAugment(AugmentSettings):
    mosaic: Fraction = 1.0
    """The share of crops that are made of four images."""
    mosaic_until: Fraction = 0.9
    """The fraction of the run after which crops show single images, as prediction does."""
    paste: NonNegativeFloat = 0.0
    """Rare objects to paste onto free ground, on average, for each 512 x 512 pixels of a crop."""
    blur: Fraction = 0.0
    """The share of crops that are blurred."""
    sharpen: Fraction = 0.0
    """The share of crops that are sharpened."""
    class_rules: dict[str, ClassRule] = {}
    """By class name, the colour, blur and sharpen of crops that show it, as in '{pool: {colour: 0.5, blur: 0}}'."""


class ClassCopies(Settings):
    factor: Factor = "auto"
    pipeline: str = "classic"


class OfflineStrategy(Settings):
    strategy: Literal["classic", "multi_pipeline"] | None = None
    """Add copies of the images that hold rare classes: alike for all of them, or by each one's rarest class."""
    classes: dict[str, ClassCopies] = {}
    """The classes to copy, with multi_pipeline's factor and pipeline for each. By default, the rare ones."""
    factor: Factor = 5
    """classic's copies of an image; auto derives them from rarity."""
    pipelines: dict[str, Pipeline] = {}
    """Albumentations steps by name, as in '{sport: [{CLAHE: {p: 0.5}}]}'. Each follows a random turn and flip."""

    def steps(self) -> dict[str, Pipeline]:
        return {name: _TURNS_AND_FLIPS + own for name, own in ({"classic": _CLASSIC} | self.pipelines).items()}


class TrainConfig(TiledTrainSettings):
    """Train an object detector on COCO, YOLO, VOC or CSV labels, or on rasters with vector layers."""

    model: str
    """An Ultralytics name (yolo11n to yolo11x, yolo26n to yolo26x), or a timm backbone for a YOLO neck and head."""
    weights: str | None = "pretrained"
    """pretrained (COCO's for YOLO, timm's for a backbone), none, or a checkpoint of ours or of Ultralytics."""
    neck_width: Side = 64
    """Channels of the stride-8 level of the neck over a timm backbone."""
    stride_4_head: bool = False
    """Predict from features of stride 4 too, for objects of under about 12 pixels."""
    repeat_below: Fraction = 0.0
    """Draw images more often if they hold a class that is in less than this share of the images."""
    rare_below: Fraction = 0.1
    """Pasting and offline copies take a class as rare if it is in less than this share of the images."""
    box_gain: NonNegativeFloat = 7.5
    class_gain: NonNegativeFloat = 0.5
    distribution_gain: NonNegativeFloat = 1.5
    augment: DetectionAugment = DetectionAugment()
    offline: OfflineStrategy = OfflineStrategy()


class AugmentConfig(OfflineSettings, TrainConfig):
    """Write a data set with more copies of the images that hold rare classes, or preview the copies."""

    flag_aliases = {"strategy": "offline.strategy", "factor": "offline.factor"}
    copies: NonNegativeInt | None = None  # type: ignore[assignment]
    """Short for --offline.factor."""


class PrepareSettings(LabelSettings):
    """Stage images and masks of empty ground, for an image generator to paint objects of a class into."""

    flag_aliases = {"class": "class_name"}
    data: str
    """The data set's folder."""
    class_name: str
    """The class to add objects of."""
    out: Path
    """A new folder for images, masks, prompt.txt and regions.json."""
    count: PositiveInt = 50
    """How many regions to stage."""
    prompt: str | None = None
    """What the generator is to paint. By default, the class seen from above."""
    window: Annotated[int, Field(ge=64)] = 512
    """Larger images are staged as a window of about this side."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share that is split off, and left alone, when the data has no validation split."""
    seed: NonNegativeInt = 0


class MergeSettings(Settings):
    """Check a generator's results, and write a data set with the good ones added to its training images."""

    staged: Path
    """The folder that prepare wrote."""
    results: Path | None = None
    """The generator's images, under the staged images' names. By default, STAGED/results."""
    data: str | None = None
    """The data set's folder, if it has moved since prepare."""
    out: Path
    """A new folder for the data set, sheet.jpg and rejected.csv."""
