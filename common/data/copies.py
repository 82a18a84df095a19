"""Saving augmented copies of training images."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

from common.data.imagery import FILL
from common.errors import UserError
from common.files import written_by_gdal
from common.geo import Grid

_LOCAL_METRES = 'LOCAL_CS["augmented copy",UNIT["metre",1]]'
_GRID_BESIDE = "<PAMDataset><SRS>{0}</SRS><GeoTransform>0, {1}, 0, 0, 0, -{1}</GeoTransform></PAMDataset>"
_MOST_PIXELS = 10_000**2


def is_unplaced(grid: Grid) -> bool:
    return grid.crs is not None and "augmented copy" in grid.crs.to_wkt()


def refuse_scenes(shapes: np.ndarray, root: Path) -> None:
    if shapes[:, :2].prod(1).max() > _MOST_PIXELS:
        raise UserError(
            f"{root} has scenes too large to copy whole. Train on it as it is: training augments its crops."
        )


def copy_suffix(source: Path, pixels: np.ndarray, gaps: bool = False) -> str:
    """Copies of JPEGs are JPEGs, and all others lose nothing."""
    return ".tif" if gaps or pixels.shape[2] > 3 else ".jpg" if source.suffix.lower() in (".jpg", ".jpeg") else ".png"


def save_copy(path: Path, pixels: np.ndarray, pixel_size: float | None, gaps: bool = False) -> None:
    """A turned copy has no place on the map, but its model must still learn the scale, so it gets a local grid."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    place = {"crs": _LOCAL_METRES, "transform": Affine.scale(pixel_size, -pixel_size)} if pixel_size else {}
    if path.suffix == ".tif":
        profile = {"width": width, "height": height, "count": count, "photometric": "rgb", "alpha": "unspecified"}
        profile |= {"dtype": "uint8", "compress": "deflate", "nodata": FILL if gaps else None}
        with written_by_gdal(path, path), rasterio.open(path, "w", "GTiff", **profile, **place) as image:
            image.write(pixels.transpose(2, 0, 1))
        return
    Image.fromarray(pixels).save(path, quality=95, subsampling=0, compress_level=1)
    if pixel_size:  # Opening the file to add a grid would encode it again, and a JPEG at a lower quality.
        Path(f"{path}.aux.xml").write_text(_GRID_BESIDE.format(_LOCAL_METRES, pixel_size), encoding="utf-8")
