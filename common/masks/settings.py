"""The settings that land cover and roads share."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from common.settings.kinds import Fraction, Side
from common.settings.running import EvaluateLabelsSettings, PredictSettings
from common.settings.training import AugmentSettings, OfflineSettings, TiledTrainSettings

LossName = Literal["cross_entropy", "bce", "focal", "dice", "squared_dice", "lovasz", "boundary"]
Decoder = Literal[
    "unet", "unetplusplus", "deeplabv3plus", "deeplabv3", "fpn", "segformer", "upernet", "linknet", "manet", "pspnet"
]


class MaskAugment(AugmentSettings):
    any_angle: bool = True
    """Turn by any angle, not only by quarter turns."""


class MaskTrainSettings(TiledTrainSettings):
    model: str
    """A timm encoder, or a reference network."""
    decoder: Decoder = "segformer"
    """The smp architecture over a timm encoder."""
    decoder_width: Side = 256
    """Channels of the decoder's widest level."""
    unet_width: PositiveInt = 32
    """Channels of the first level of --model unet."""
    loss: Annotated[dict[LossName, PositiveFloat], Field(min_length=1)] = {"cross_entropy": 1.0, "dice": 1.0}
    """Weights of cross_entropy, bce, focal, dice, squared_dice, lovasz and boundary."""
    focal_gamma: NonNegativeFloat = 2.0
    rare_boost: Fraction = 0.5
    """0 draws crops evenly over the ground; 1 centres as many on each class."""
    augment: MaskAugment = MaskAugment()


class OfflineMaskSettings(OfflineSettings):
    angles: list[float] = []
    """Add a copy turned by each of these angles, in degrees."""


class EvaluateMasksSettings(EvaluateLabelsSettings):
    """Score a model on labelled masks, and write metrics.json and report.html."""

    robustness: bool = False
    """Score under changed brightness, contrast, noise and all three too."""
    fit_thresholds: bool = False
    """Fit per-class thresholds on the validation split, and save the model with them in --out."""


class PredictMasksSettings(PredictSettings):
    """Map images or whole scenes, and write a class raster (.tif, .png) or vectors (.gpkg, .geojson)."""

    format: Literal["tif", "png", "gpkg", "geojson"] | None = None
    """The format of the results in a folder. By default tif for georeferenced inputs, and png for others."""
    polygons: bool = False
    """Write a GeoPackage beside each class raster."""
    confidence: bool = False
    """Write a raster of the chosen class's probability, in percent."""
    areas: bool = False
    """Write a table of area by class. A folder always gets one."""
