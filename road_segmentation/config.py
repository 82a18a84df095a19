"""The road scripts' settings, which take the reference project's flags too."""

from pathlib import Path
from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from common.config import Settings
from common.masks.settings import MaskTrainSettings, OfflineMaskSettings, PredictMasksSettings


class TrainConfig(MaskTrainSettings):
    """Train a road model on images and masks."""

    flag_aliases = {"model_name": "model", "dataset_dir": "data"}
    model: str
    """A timm encoder, or SegNet, UNet, DLinkNet or NLLinkNet."""
    unet_width: PositiveInt = 64
    """Channels of the first level of --model unet."""
    train_images: Path | None = None
    """With --train-masks, the folders to train on in place of --data."""
    train_masks: Path | None = None
    val_images: Path | None = None
    """With --val-masks, the folders to validate on."""
    val_masks: Path | None = None
    extra_data: list[Path] = []
    """More data sets to train on, such as CITY-OSM's cities. They are never validated on."""
    extra_scale: PositiveFloat = 1.0
    """Resize the extra images by this factor, to match the pixel size of the others."""

    @model_validator(mode="after")
    def _folders_in_pairs(self) -> Self:
        for split in ("train", "val"):
            if (getattr(self, f"{split}_images") is None) != (getattr(self, f"{split}_masks") is None):
                raise ValueError(f"--{split}-images and --{split}-masks go together")
        return self


class AugmentConfig(OfflineMaskSettings, TrainConfig):
    """Write augmented copies of a road data set, or preview them."""


class PipelineConfig(TrainConfig):
    """Train a road model, map the test images and write the AIcrowd submission."""

    test_set: Path | None = None
    """The test images. By default, test_set_images in the data set."""
    output_masks: Path | None = None
    """The folder for their masks. By default, masks in the run's folder."""
    output_file: Path | None = None
    """The submission. By default, submission.csv in the run's folder."""
    tta: bool = True
    """Average the eight flips and turns on the test images."""


class PredictRoadsSettings(PredictMasksSettings):
    """Map roads, and write a raster (.tif, .png), or surfaces and centre lines (.gpkg, .geojson)."""

    flag_aliases = {"test_set": "input", "output_masks": "out", "centre_lines": "polygons"}
    polygons: bool = False
    """Write a GeoPackage of road surfaces and centre lines beside each raster."""
    model_name: str | None = None
    """Not needed, since a checkpoint knows its network."""


class SubmissionSettings(Settings):
    """Turn the test images' road masks into the AIcrowd CSV."""

    flag_aliases = {"input": "input_masks", "out": "output_file"}
    input_masks: Path
    """A folder of masks, each with its image's number at the end of its name."""
    output_file: Path = Path("submission.csv")
