"""Where images lie in relation to one another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from common.data.copies import is_unplaced
from common.data.imagery import side_cars
from common.geo import Grid, reproject

_LONGITUDE_LATITUDE, _UNNAMED = "OGC:CRS84", "unnamed"


def may_be_placed(path: Path, listing: Callable[[str], set[str]]) -> bool:
    """Told without opening the file."""
    return path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".bmp", ".webp") or bool(side_cars(path, listing))


@dataclass(frozen=True)
class Placement:
    """An image on a plane that it shares with those that it could overlap."""

    grid: Grid
    plane: str | None
    """The plane's CRS; None for an image that lies nowhere."""

    def to_plane(self, shapes: np.ndarray) -> np.ndarray:
        if self.plane is None or self.grid.crs is None:
            return shapely.transform(shapes, self.grid.to_map)
        curved = shapely.segmentize(shapes, max(self.grid.width, self.grid.height) / 8)
        return reproject(shapely.transform(curved, self.grid.to_map), self.grid.crs.to_wkt(), self.plane)

    def to_pixels(self, shapes: np.ndarray) -> np.ndarray:
        if self.plane is None or self.grid.crs is None:
            return shapely.transform(shapes, self.grid.to_pixels)
        return shapely.transform(reproject(shapes, self.plane, self.grid.crs.to_wkt()), self.grid.to_pixels)


def place(grids: Sequence[Grid]) -> list[Placement]:
    systems = [
        grid.crs.to_wkt() if grid.crs and grid.georeferenced and not is_unplaced(grid) else None for grid in grids
    ]
    on_earth = {system for system, grid in dict(zip(systems, grids, strict=True)).items() if system and grid.on_earth}
    shared = on_earth if len(on_earth) > 1 else set()
    return [
        Placement(
            grid, _LONGITUDE_LATITUDE if system in shared else system or _UNNAMED * _has_only_a_world_file(grid) or None
        )
        for grid, system in zip(grids, systems, strict=True)
    ]


def _has_only_a_world_file(grid: Grid) -> bool:
    return grid.crs is None and not grid.transform.is_identity


def covered_parts(
    images: Sequence[Placement], others: Sequence[tuple[Placement, shapely.Geometry]], margin: float
) -> dict[int, shapely.Geometry]:
    """By position, the part of each image that lies within `margin` pixels of the others' shapes."""
    covered = {}
    for plane in {placement.plane for placement, _ in others} - {None}:
        shapes = np.concatenate([own.to_plane(np.array([shape])) for own, shape in others if own.plane == plane])
        tree = shapely.STRtree(shapes)
        for index, image in enumerate(images):
            if image.plane != plane:
                continue
            frame = shapely.box(0, 0, image.grid.width, image.grid.height)
            near = tree.query(image.to_plane(np.array([frame.buffer(margin, join_style="mitre")]))[0], "intersects")
            part = shapely.union_all(shapely.buffer(image.to_pixels(shapes[near]), margin, join_style="mitre")) & frame
            if not part.buffer(-0.5).is_empty:  # Neighbouring tiles overlap by a rounding error.
                covered[index] = part
    return covered
