"""What image files say about themselves, without their pixels."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from affine import Affine
from rasterio.crs import CRS

from common.cache import content_key, remembered
from common.card import RESULT_BANDS
from common.data.faults import checking, is_listing
from common.data.imagery import grid_of, open_raster, with_companions
from common.geo import Grid
from common.threads import cpu_cores, ordered_map


class Header(NamedTuple):
    grid: Grid
    bands: int
    is_result: bool
    """Our prediction wrote it."""


def read_grid(path: Path) -> Grid:
    with open_raster(path) as dataset:
        return grid_of(dataset)


def image_size(path: Path) -> tuple[int, int]:
    with open_raster(path) as dataset:
        return dataset.width, dataset.height


def read_headers(paths: Sequence[Path]) -> list[Header | None]:
    """Remembered, since opening thousands of files takes long. One is None only while faults are being listed."""

    def read() -> tuple[list[str], list[Any]]:
        systems: dict[str, int] = {"": 0}
        rows = list(ordered_map(_row, paths, cpu_cores()))
        numbered = [row and [systems.setdefault(row[0], len(systems)), *row[1:]] for row in rows]
        return list(systems), numbered

    key = None if is_listing() else content_key(with_companions(paths), "headers")
    systems, rows = remembered("headers", key, read) if key else read()
    crs = cache(lambda number: CRS.from_wkt(systems[number]) if number else None)
    return [row and Header(Grid(row[1], row[2], crs(row[0]), Affine(*row[5:])), row[3], row[4]) for row in rows]


def _row(path: Path) -> list[Any] | None:
    with checking(path, "corrupt image"), open_raster(path) as dataset:
        grid, is_result = grid_of(dataset), dataset.descriptions[0] in RESULT_BANDS
        return [
            grid.crs.to_wkt() if grid.crs else "",
            grid.width,
            grid.height,
            dataset.count,
            is_result,
            *grid.transform[:6],
        ]
    return None
