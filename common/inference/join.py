"""Joining the boxes of overlapping tiles into one box an object.

Two tiles see the same ground only where they overlap, so boxes are compared there alone. That pairs an object
with its cut-off part however wide it is, and never a small object with a large one around it.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from common.boxes import Detections, areas, centres, intersect, iou
from common.tiling import Rect, Tiling

_SAME_OBJECT_IOU = 0.5
# A box that ends this close to a tile's border may go on beyond it.
_BORDER_MARGIN = 3
_INWARDS = np.array([1, 1, -1, -1])


def join_tiles(parts: Sequence[tuple[Rect, Detections]], tiling: Tiling) -> Detections:
    """`parts` holds each tile with its boxes in the scene's coordinates."""
    found = Detections.concatenate([detections for _, detections in parts])
    if len(tiling) == 1 or not len(found):
        return found
    tile_of = np.repeat(np.arange(len(parts)), [len(detections) for _, detections in parts])
    tiles = np.array([rect for rect, _ in parts], np.float64)[tile_of]
    has_neighbour = tiles != (0, 0, tiling.width, tiling.height)

    def inset(amount: float) -> np.ndarray:
        return np.where(has_neighbour, tiles + _INWARDS * amount, -_INWARDS * np.inf)

    shared = np.flatnonzero(~_within(found.boxes, inset(tiling.overlap)))
    group = _group(*_pairs(found, tiles, tile_of, shared), tile_of)
    members = np.bincount(group, minlength=len(found))[group]

    # A box that only one tile saw stands if that tile had the better view of it.
    kept = (members == 1) & _within(np.tile(centres(found.boxes), 2), inset(tiling.overlap / 2))

    extent = found.boxes.copy()
    np.minimum.at(extent[:, :2], group, found.boxes[:, :2])
    np.maximum.at(extent[:, 2:], group, found.boxes[:, 2:])
    saw_all = np.flatnonzero((members > 1) & _within(extent[group], inset(_BORDER_MARGIN)))
    saw_all = saw_all[np.argsort(-found.scores[saw_all], kind="stable")]
    whole, best = np.unique(group[saw_all], return_index=True)
    kept[saw_all[best]] = True

    # No tile saw these objects whole: each is the extent of its parts, with their scores weighted by area.
    pieced = np.setdiff1d(group[members > 1], whole)
    weights = areas(found.boxes)
    scores = np.bincount(group, weights * found.scores)[pieced] / np.bincount(group, weights)[pieced]
    return Detections.concatenate([found[kept], Detections(extent[pieced], scores, found.labels[pieced])])


def _within(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    inside: np.ndarray = ((boxes - bounds) * _INWARDS >= 0).all(1)
    return inside


def _pairs(
    found: Detections, tiles: np.ndarray, tile_of: np.ndarray, shared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes of different tiles that show the same thing, the surest first."""
    firsts, seconds, strengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
    for label in np.unique(found.labels[shared]):
        members = shared[found.labels[shared] == label]
        shapes = shapely.box(*found.boxes[members].T)
        tree = shapely.STRtree(shapes)
        for start in range(0, len(members), 4096):
            near = tree.query(shapes[start : start + 4096])
            first, second = members[near[0] + start], members[near[1]]
            apart = tile_of[first] < tile_of[second]
            first, second = first[apart], second[apart]
            both_see = intersect(tiles[first], tiles[second])
            agreement = iou(intersect(found.boxes[first], both_see), intersect(found.boxes[second], both_see))
            same = agreement > _SAME_OBJECT_IOU
            firsts.append(first[same])
            seconds.append(second[same])
            strengths.append((agreement**2 * np.sqrt(found.scores[first] * found.scores[second]))[same])
    order = np.argsort(-np.concatenate(strengths), kind="stable")
    return np.concatenate(firsts)[order], np.concatenate(seconds)[order]


def _group(firsts: np.ndarray, seconds: np.ndarray, tile_of: np.ndarray) -> np.ndarray:
    """For each box, the first box of its object. An object has at most one box from a tile."""
    objects: dict[int, dict[int, int]] = {}
    tiles = tile_of.tolist()
    for first, second in zip(firsts.tolist(), seconds.tolist(), strict=True):
        one, other = (objects.get(box) or {tiles[box]: box} for box in (first, second))
        if one.keys().isdisjoint(other):
            one |= other
            objects.update(dict.fromkeys(one.values(), one))
    group = np.arange(len(tiles))
    group[list(objects)] = [min(boxes.values()) for boxes in objects.values()]
    return group
