"""Connected centre lines from a road raster, a block at a time."""

from collections import Counter

import cv2
import numpy as np
import shapely
from rasterio.io import DatasetReader
from scipy import ndimage
from skimage.morphology import skeletonize

from common.geo import Grid
from common.inference.vectors import VectorFile
from common.tiling import Rect, blocks

_BLOCK = 2048
# Thinning looks no further than a road is wide, so blocks with this margin agree along their borders.
_MARGIN = 192
_WIDEST_CROSSING = 151
_LARGEST_PINHOLE = 64
_SMOOTHING = 1.5


def add_centre_lines(file: VectorFile, grid: Grid, roads: DatasetReader, confidence: DatasetReader) -> None:
    lines, scores = trace_centre_lines(roads, confidence)
    points, owners = shapely.get_coordinates(lines, return_index=True)
    same = owners[1:] == owners[:-1]
    lengths = np.bincount(owners[1:][same], grid.distances(points[:-1][same], points[1:][same]), len(lines))
    fields = {"score": scores.round(4), "length_m": lengths.astype(np.float64).round(3)}
    file.add("centre_lines", grid, lines, np.ones(len(lines), np.int64), fields)


def trace_centre_lines(roads: DatasetReader, confidence: DatasetReader) -> tuple[np.ndarray, np.ndarray]:
    """Lines in pixels that end only at junctions, dead ends and the scene's edge, with their mean confidence."""
    # Merging keeps z, so each vertex carries the half width of the road there, plus its confidence in 128ths.
    pieces = [_trace_block(roads, confidence, rect) for rect in blocks(roads.width, roads.height, _BLOCK)]
    lines = _merge(np.concatenate(pieces))
    while (spurs := _spurs(lines, roads.width, roads.height)).any():
        lines = _merge(lines[~spurs])
    points, owners = shapely.get_coordinates(lines, include_z=True, return_index=True)
    scores = np.bincount(owners, points[:, 2] % 1, len(lines)) / np.bincount(owners, minlength=len(lines)) * 1.28
    return shapely.simplify(shapely.force_2d(lines), _SMOOTHING), scores


def _trace_block(roads: DatasetReader, confidence: DatasetReader, rect: Rect) -> np.ndarray:
    labels, missing = _read_around(roads, rect)
    road = _continue_roads(labels == 1, missing)
    if not road.any():
        return np.empty(0, object)
    _, gaps, facts, _ = cv2.connectedComponentsWithStats(1 - road, connectivity=4)
    road[(facts[:, cv2.CC_STAT_AREA] <= _LARGEST_PINHOLE)[gaps]] = 1  # Each would become a loop.
    skeleton = skeletonize(road > 0)
    half_widths = cv2.distanceTransform(road, cv2.DIST_L2, 3).clip(max=_MARGIN).round()
    percent = np.pad(*_read_around(confidence, rect), "edge")
    rows, columns = np.nonzero(skeleton[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
    rows, columns = rows + _MARGIN, columns + _MARGIN
    segments = []
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        linked = skeleton[rows + down, columns + across]
        if down and across:  # A diagonal beside two straight steps would close a triangle.
            linked &= ~skeleton[rows + down, columns] & ~skeleton[rows, columns + across]
        y, x = rows[linked, None] + (0, down), columns[linked, None] + (0, across)
        z = half_widths[y, x] + percent[y, x].clip(max=100) / 128
        ends = np.stack([x - _MARGIN + rect.left + 0.5, y - _MARGIN + rect.top + 0.5, z], -1)
        segments.append(ends[((ends[..., :2] > 0) & (ends[..., :2] < (roads.width, roads.height))).all((1, 2))])
    return _merge(np.asarray(shapely.linestrings(np.concatenate(segments))))


def _read_around(raster: DatasetReader, rect: Rect) -> tuple[np.ndarray, np.ndarray]:
    """A block with what the scene has of its margin, and how much of the margin is missing on each side."""
    wanted = np.array([[rect.top - _MARGIN, rect.bottom + _MARGIN], [rect.left - _MARGIN, rect.right + _MARGIN]])
    present = wanted.clip(0, [[raster.height], [raster.width]])
    return raster.read(1, window=tuple(map(tuple, present.tolist()))), np.abs(wanted - present)


def _continue_roads(road: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Pad a block so that a road which leaves the scene keeps its line to the edge.

    A road that runs along the edge is not continued, since its line would move out of the scene.
    """
    for before, after in missing:
        edges = road[[0, -1]]
        crossing = edges & ~ndimage.binary_opening(edges, np.ones((1, _WIDEST_CROSSING)))
        road = np.vstack([crossing[:1].repeat(before, 0), road, crossing[1:].repeat(after, 0)]).T
    return np.ascontiguousarray(road, np.uint8)


def _merge(lines: np.ndarray) -> np.ndarray:
    return shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines))) if len(lines) else lines


def _spurs(lines: np.ndarray, width: int, height: int) -> np.ndarray:
    """Dead ends hardly longer than the road is wide, which thinning grows towards every bump of its outline."""
    ends = np.stack([shapely.get_coordinates(shapely.get_point(lines, end), include_z=True) for end in (0, -1)], 1)
    places = [tuple(place) for place in ends[..., :2].reshape(-1, 2).tolist()]
    meeting = Counter(places)
    loose = np.array([meeting[place] == 1 for place in places], bool).reshape(-1, 2)
    at_edge = ((ends[..., :2] < 1) | (ends[..., :2] > (width - 1, height - 1))).any(2)
    short = shapely.length(lines) < 2 * ends[..., 2].max(1, initial=0) + 3
    spurs: np.ndarray = (loose & ~at_edge).any(1) & short
    return spurs
