"""Where a raster's pixels lie on the ground, and how large they truly are."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from rasterio.crs import CRS


@dataclass(frozen=True)
class Grid:
    width: int
    height: int
    crs: CRS | None
    transform: Affine

    @property
    def georeferenced(self) -> bool:
        return bool(self.crs) and not self.transform.is_identity

    @property
    def on_earth(self) -> bool:
        """False for a site's local grid, too."""
        return self.crs is not None and self.georeferenced and _geodesy(self.crs.to_wkt())[0] is not None

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """`[N, 2]` columns and rows as map coordinates."""
        a, b, c, d, e, f = self.transform[:6]
        return points.astype(np.float64) @ np.array([[a, d], [b, e]]) + (c, f)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        a, b, c, d, e, f = self.transform[:6]
        return (points - (c, f)) @ np.linalg.inv([[a, d], [b, e]])

    def metres_a_pixel(self) -> np.ndarray:
        """At the centre: a row for a step across and one for a step down, each in metres east and north."""
        centre = np.full((2, 2), (self.width / 2, self.height / 2))
        return self._offsets(centre, centre + np.eye(2))

    def distances(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """True metres between pixel positions, whatever the projection; NaN without a georeference."""
        return np.hypot(*self._offsets(starts, ends).T)

    def pixel_areas(self, points: ArrayLike) -> np.ndarray:
        """True square metres of the pixels at `[N, 2]` positions; NaN without a georeference."""
        at = np.asarray(points, np.float64).reshape(-1, 2)
        steps = (at + np.eye(2)[:, None]).reshape(-1, 2)
        across, down = self._offsets(np.tile(at, (2, 1)), steps).reshape(2, -1, 2)
        return np.abs(across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0])

    @cached_property
    def pixel_size(self) -> float | None:
        if not self.georeferenced:
            return None
        size = float(np.sqrt(self.pixel_areas([self.width / 2, self.height / 2])[0]))
        return size if size > 0 else None

    def _offsets(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Metres east and north from each start to its end."""
        if self.crs is None or not self.georeferenced:
            return np.full(starts.shape, np.nan)
        starts, ends = self.to_map(starts), self.to_map(ends)
        to_degrees, ellipsoid, metres_a_unit = _geodesy(self.crs.to_wkt())
        if to_degrees is None:
            return (ends - starts) * metres_a_unit
        lists = (*to_degrees.transform(*starts.T.tolist()), *to_degrees.transform(*ends.T.tolist()))
        azimuth, _, distance = map(np.array, ellipsoid.inv(*lists))
        return np.stack([np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))], 1) * distance[:, None]


def reproject(shapes: np.ndarray, source: str, target: str) -> np.ndarray:
    """Shapely geometries in another CRS."""
    import shapely

    move = _transformer(source, target)
    return shapes.copy() if move is None else shapely.transform(shapes, move.transform, interleaved=False)


@cache
def _transformer(source: str, target: str) -> Any:
    import pyproj

    systems = pyproj.CRS(source), pyproj.CRS(target)
    # A site's local grid has no way to any other, so the two can only be taken as one.
    if systems[0].equals(systems[1], ignore_axis_order=True) or any(crs.geodetic_crs is None for crs in systems):
        return None
    return pyproj.Transformer.from_crs(*systems, always_xy=True)


@cache
def _geodesy(wkt: str) -> tuple[Any, Any, float]:
    """A CRS's way to longitude and latitude, and its ellipsoid. A site's local grid has only a unit."""
    import pyproj

    crs = pyproj.CRS.from_wkt(wkt)
    if crs.geodetic_crs is None:
        return None, None, crs.axis_info[0].unit_conversion_factor
    # The CRS's own geographic system may count in grads, so only its datum is taken.
    degrees = pyproj.crs.GeographicCRS(datum=crs.geodetic_crs.datum)
    return pyproj.Transformer.from_crs(crs, degrees, always_xy=True), crs.get_geod(), 1.0
