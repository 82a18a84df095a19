"""Detection's settings."""

from pydantic import NonNegativeFloat

from common.settings import AugmentSettings, Fraction, Side, TiledTrainSettings


class DetectionAugment(AugmentSettings):
    mosaic: Fraction = 1.0
    """The share of crops that are made of four images."""
    mosaic_until: Fraction = 0.9
    """The fraction of the run after which crops show single images, as prediction does."""


class TrainConfig(TiledTrainSettings):
    """Train an object detector on COCO, YOLO or VOC labels."""

    model: str
    """An Ultralytics name (yolo11n to yolo11x, yolo26n to yolo26x), or a timm backbone for a YOLO neck and head."""
    weights: str | None = "pretrained"
    """pretrained (COCO's for YOLO, timm's for a backbone), none, or a checkpoint of ours or of Ultralytics."""
    neck_width: Side = 64
    """Channels of the finest level of the neck over a timm backbone."""
    repeat_below: Fraction = 0.0
    """Draw images more often if they hold a class that is in less than this share of the images."""
    box_gain: NonNegativeFloat = 7.5
    class_gain: NonNegativeFloat = 0.5
    distribution_gain: NonNegativeFloat = 1.5
    augment: DetectionAugment = DetectionAugment()
