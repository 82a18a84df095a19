"""Writing one-band rasters by blocks, and finishing them as Cloud Optimized GeoTIFF or PNG."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import DatasetWriter

from common.card import NO_CLASS, RESULT_BANDS, Category
from common.files import atomic, written_by_gdal
from common.geo import Grid


def raster_values(classes: Sequence[Category]) -> np.ndarray:
    """The value that each label is written as: the class's own id where all fit in a byte, else its position."""
    values = np.arange(256, dtype=np.uint8)
    if all(0 <= category.id < NO_CLASS for category in classes):
        values[: len(classes)] = [category.id for category in classes]
    return values


def create_draft(path: Path, grid: Grid, classes: Sequence[Category] | None = None) -> DatasetWriter:
    """A tiled scratch file. The COG driver, written to directly, would hold the whole image in memory."""
    place = {"crs": grid.crs, "transform": None if grid.transform.is_identity else grid.transform}
    layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "sparse_ok": True, "bigtiff": "yes"}
    draft = rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, 1, dtype="uint8", nodata=NO_CLASS, **place, **layout
    )
    if classes:
        by_value = dict(zip(raster_values(classes).tolist(), classes, strict=False))
        draft.write_colormap(1, {value: (*category.rgb, 255) for value, category in by_value.items()})
        draft.update_tags(**{f"class_{value}": category.name for value, category in by_value.items()})
    draft.set_band_description(1, RESULT_BANDS[not classes])
    return draft


def finish_raster(draft: Path, path: Path) -> None:
    with atomic(path) as scratch, written_by_gdal(scratch, path):
        if path.suffix.lower() == ".png":
            rasterio.shutil.copy(draft, scratch, driver="PNG")
        else:
            # Averaged overviews would invent classes between real ones.
            options = {"compress": "deflate", "overview_resampling": "nearest", "num_threads": "all_cpus"}
            rasterio.shutil.copy(draft, scratch, driver="COG", bigtiff="if_safer", **options)
    path.with_name(f"{path.name}.aux.xml").unlink(missing_ok=True)  # A viewer's statistics of an earlier result.
