"""Saving augmented copies of training images."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

_LOCAL_METRES = 'LOCAL_CS["augmented copy",UNIT["metre",1]]'


def copy_suffix(source: Path, pixels: np.ndarray) -> str:
    """Copies of JPEGs are JPEGs, and all others lose nothing."""
    return ".tif" if pixels.shape[2] > 3 else ".jpg" if source.suffix.lower() in (".jpg", ".jpeg") else ".png"


def save_copy(path: Path, pixels: np.ndarray, pixel_size: float | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    if path.suffix == ".tif":
        profile = {"width": width, "height": height, "count": count, "photometric": "rgb", "alpha": "unspecified"}
        with rasterio.open(path, "w", "GTiff", dtype="uint8", compress="deflate", **profile) as image:
            image.write(pixels.transpose(2, 0, 1))
    else:
        Image.fromarray(pixels).save(path, quality=95, subsampling=0, compress_level=1)
    if pixel_size:  # A turned copy has no place on the map, but its model must still learn the scale.
        with rasterio.open(path, "r+") as image:
            image.crs, image.transform = _LOCAL_METRES, Affine.scale(pixel_size, -pixel_size)
