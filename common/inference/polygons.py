"""Polygons from a class raster, a block at a time, joined across the blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.io import DatasetReader
from scipy import sparse
from skimage.measure import label as label_regions

from common.tiling import Rect, blocks

_BLOCK = 2048


class Regions(NamedTuple):
    shapes: np.ndarray
    """Polygons in pixels."""
    values: np.ndarray
    pixels: np.ndarray
    confidence_sums: np.ndarray

    def where(self, selection: np.ndarray) -> "Regions":
        return Regions(*(column[selection] for column in self))


def trace_regions(classes: DatasetReader, confidence: DatasetReader, wanted: np.ndarray) -> Iterator[Regions]:
    """Regions of the raster values that `wanted` marks. Only those that touch a block's border wait for the end."""
    waiting: list[Regions] = []
    links = [np.empty((0, 2), np.int64)]
    edges: dict[tuple[str, int, int], tuple[np.ndarray, np.ndarray]] = {}
    count = 0
    for rect in blocks(classes.width, classes.height, _BLOCK):
        window = (rect.top, rect.bottom), (rect.left, rect.right)
        values = classes.read(1, window=window)
        numbers, regions = _trace_block(values, confidence.read(1, window=window), wanted, rect)
        sides = {
            ("x", rect.left, rect.top): np.s_[:, 0] if rect.left else None,
            ("y", rect.left, rect.top): np.s_[0, :] if rect.top else None,
            ("x", rect.right, rect.top): np.s_[:, -1] if rect.right < classes.width else None,
            ("y", rect.left, rect.bottom): np.s_[-1, :] if rect.bottom < classes.height else None,
        }
        borders = {key: side for key, side in sides.items() if side}
        touches = np.zeros(len(regions.shapes) + 1, bool)
        for side in borders.values():
            touches[numbers[side]] = True
        touches[0] = False
        places = np.where(touches, touches.cumsum() - 1 + count, -1)
        for key, side in borders.items():
            here, own_values = places[numbers[side]], values[side].copy()
            if key in edges:
                there, other_values = edges.pop(key)
                links.append(
                    np.unique(np.column_stack([here, there])[(here >= 0) & (own_values == other_values)], axis=0)
                )
            else:
                edges[key] = here, own_values
        count += int(touches.sum())
        waiting.append(regions.where(touches[1:]))
        yield regions.where(~touches[1:])
    if count:
        yield _join(Regions(*map(np.concatenate, zip(*waiting, strict=True))), np.concatenate(links))


def _trace_block(
    values: np.ndarray, confidence: np.ndarray, wanted: np.ndarray, rect: Rect
) -> tuple[np.ndarray, Regions]:
    """Each pixel's region, from 1, and the regions in that order."""
    numbers, count = label_regions(
        np.where(wanted[values], values, 255), background=255, return_num=True, connectivity=1
    )
    numbers = numbers.astype(np.int32)
    shapes = np.empty(count, object)
    for shape, number in rasterio.features.shapes(
        numbers, numbers > 0, transform=Affine.translation(rect.left, rect.top)
    ):
        shell, *holes = map(np.array, shape["coordinates"])
        shapes[int(number) - 1] = shapely.Polygon(shell, holes)
    own_values = np.zeros(count + 1, np.uint8)
    own_values[numbers] = values
    pixels, sums = (np.bincount(numbers.ravel(), weights, count + 1)[1:] for weights in (None, confidence.ravel()))
    return numbers, Regions(shapes, own_values[1:], pixels, sums)


def _join(parts: Regions, links: np.ndarray) -> Regions:
    graph = sparse.coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(parts.shapes),) * 2)
    group = sparse.csgraph.connected_components(graph, directed=False)[1]
    order = np.argsort(group, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    # Simplifying by nothing drops the corners that block borders left on straight edges.
    shapes = shapely.simplify([shapely.union_all(parts.shapes[own]) for own in members], 0, preserve_topology=False)
    values = parts.values[[own[0] for own in members]]
    return Regions(shapes, values, np.bincount(group, parts.pixels), np.bincount(group, parts.confidence_sums))
