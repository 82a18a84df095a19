"""Splitting off a validation set: by blocks of ground, or by file where nothing says where the files lie."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import numpy as np
import shapely
from pydantic import BaseModel

from common.cache import first_copies
from common.data.decode import Area, frame_of
from common.data.ground import Placement, covered_parts, place
from common.data.headers import read_grid
from common.data.splits import Labelled, origin_of
from common.errors import UserError
from common.geo import Grid
from common.threads import cpu_cores, ordered_map
from common.tiling import Rect

SPLIT_FILE = "split.json"
_BLOCKS = 30
_BLOCK_SIDES = 128, 2048
# With this many files, a file is not cut unless it is larger than the largest block.
_ENOUGH_FILES = 5
_BUFFER_SHARE, _MOST_BUFFER = 1 / 8, 128

T = TypeVar("T", bound=Labelled)
Census = Callable[[T, list[Rect]], tuple[np.ndarray, np.ndarray]]
"""For parts of an image: how many pixels of each are labelled, and `[parts, classes]` how much it has of each class.

A `partial`'s arguments are part of the key under which the split is remembered.
"""


class HeldOut(BaseModel):
    """By image name, what is not trained on. Coordinates are pixels of the image."""

    images: list[str] = []
    """Validated on, whole."""
    blocks: dict[str, list[Rect]] = {}
    """Parts that are validated on."""
    withheld: dict[str, str] = {}
    """As WKT, the ground of training images that is validated on, or next to what is."""

    def apply(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        train: list[T] = []
        val, whole = [], set(self.images)
        for item in items:
            if item.name in whole:
                val.append(item)
                continue
            name, withheld = PurePosixPath(item.name), self.withheld.get(item.name)
            for block in self.blocks.get(item.name, []):
                area = shapely.box(*block) if item.area is None else item.area & shapely.box(*block)
                val += _with_area(item, area, name=str(name.with_stem(f"{name.stem}_x{block.left}_y{block.top}")))
            train += _with_area(item, area_of(item) - shapely.from_wkt(withheld)) if withheld else [item]
        return train, val


def area_of(item: Labelled) -> shapely.Geometry:
    if item.area is not None:
        return item.area
    grid = read_grid(item.path)
    return shapely.box(0, 0, grid.width, grid.height)


def _with_area(item: Any, area: Area, **changes: str) -> list[Any]:
    """The item, unless only a sliver of it is left."""
    assert area is not None
    return [] if area.buffer(-4).is_empty else [replace(item, area=area, **changes)]


class _Unit(NamedTuple):
    item: int
    rect: Rect
    whole: bool
    pixels: float
    classes: np.ndarray


def hold_out(items: Sequence[T], census: Census[T], root: Path, fraction: float) -> HeldOut:
    placed = place(list(ordered_map(read_grid, (item.path for item in items), cpu_cores())))
    placements = [at if item.divisible else Placement(at.grid, None) for item, at in zip(items, placed, strict=True)]
    origins = _origins(items)
    frames = [frame_of(item.area, (at.grid.width, at.grid.height)) for item, at in zip(items, placements, strict=True)]
    side = _block_side(items, frames, len(set(origins)))

    def units_of(index: int) -> list[_Unit]:
        divisible = items[index].divisible and (placements[index].plane or len(items) == 1)
        rects = _cut(frames[index], side) if divisible else [frames[index]]
        counted = zip(rects, *census(items[index], rects), strict=True)
        return [_Unit(index, rect, len(rects) == 1, pixels, classes) for rect, pixels, classes in counted if pixels]

    units = [unit for own in ordered_map(units_of, range(len(items)), cpu_cores()) for unit in own]
    groups = _groups(units, placements, origins, side)
    if len(set(groups)) < 2:
        raise UserError(
            f"{root} has no validation split, and too little labelled ground to split one off. "
            "Add a val folder, or label more."
        )
    held = _choose(units, groups, fraction)
    val = [unit for unit, group in zip(units, groups, strict=True) if group in held]
    margin = min(side * _BUFFER_SHARE, _MOST_BUFFER)
    split = HeldOut(images=[items[unit.item].name for unit in val if unit.whole])
    for unit in (unit for unit in val if not unit.whole):
        split.blocks.setdefault(items[unit.item].name, []).append(unit.rect)
    if len(items) == 1:  # Its pixels are a plane of their own.
        placements = [Placement(replace(placements[0].grid, crs=None), "its own")]
    covered = covered_parts(placements, [(placements[unit.item], shapely.box(*unit.rect)) for unit in val], margin)
    whole = set(split.images)
    split.withheld = {
        items[index].name: shapely.to_wkt(part, 2) for index, part in covered.items() if items[index].name not in whole
    }
    return split


def _origins(items: Sequence[Labelled]) -> list[str]:
    # File names alone where they tell the images apart, so that the split survives another layout or format.
    bare, full = ([origin_of(cut(item.name)) for item in items] for cut in (lambda name: name.rpartition("/")[2], str))
    origins = bare if len(set(bare)) == len(set(full)) else full
    twins = {
        origins[index]: origins[first]
        for index, first in enumerate(first_copies([item.path for item in items]))
        if first != index
    }
    return [twins.get(origin, origin) for origin in origins]


def _block_side(items: Sequence[Labelled], frames: Sequence[Rect], file_count: int) -> float:
    pixels = sum(
        frame.width * frame.height if item.area is None else item.area.area
        for item, frame in zip(items, frames, strict=True)
    )
    usual = np.median([max(frame.width, frame.height) for frame in frames]) if file_count >= _ENOUGH_FILES else 0
    return float(np.clip(max(math.sqrt(pixels / _BLOCKS), usual), *_BLOCK_SIDES))


def _cut(frame: Rect, side: float) -> list[Rect]:
    columns, rows = (
        np.linspace(low, high, max(round((high - low) / side), 1) + 1).round().astype(int).tolist()
        for low, high in zip(frame[:2], frame[2:], strict=True)
    )
    return [Rect(left, top, right, bottom) for top, bottom in pairwise(rows) for left, right in pairwise(columns)]


def _groups(units: Sequence[_Unit], placements: Sequence[Placement], origins: Sequence[str], side: float) -> list[str]:
    """A name for each unit, shared by those that stay together: the small tiles of one block, or a file's copies."""
    cells: dict[str, float] = {}
    groups = []
    # Tiles that were cut without updating the georeference all claim one place.
    places: Counter[Grid] = Counter(placement.grid for placement in placements if placement.plane)
    stacked = len(places) == 1 and len(set(origins)) > 1 and all(unit.whole for unit in units)
    for unit in units:
        at = placements[unit.item]
        if at.plane is None or stacked:
            groups.append(origins[unit.item] + ("" if unit.whole else f" {unit.rect}"))
            continue
        [shape] = at.to_plane(np.array([shapely.box(*unit.rect)]))
        scale = math.sqrt(shape.area / (unit.rect.width * unit.rect.height))
        cell = cells.setdefault(at.plane, scale * (side if unit.whole else min(unit.rect.width, unit.rect.height)))
        groups.append(f"{list(cells).index(at.plane)} {shape.centroid.x // cell} {shape.centroid.y // cell}")
    return groups


def _choose(units: Sequence[_Unit], groups: Sequence[str], fraction: float) -> set[str]:
    """Groups in an order that their names fix. Each class stays in training, and is validated on if it can be."""
    names = sorted(set(groups), key=lambda name: hashlib.sha256(name.encode()).digest())
    rows = dict(zip(names, range(len(names)), strict=True))
    pixels, amounts = np.zeros(len(names)), np.zeros((len(names), max(len(unit.classes) for unit in units)))
    for unit, group in zip(units, groups, strict=True):
        pixels[rows[group]] += unit.pixels
        amounts[rows[group], : len(unit.classes)] += unit.classes
    held = np.zeros(len(names), bool)
    spare = amounts.sum(0) * max(0.5, fraction + (1 - fraction) / 4)

    def take(row: int) -> None:
        held[row] = True
        spare[:] -= amounts[row]

    holders = (amounts > 0).sum(0)
    for label in np.argsort(holders, kind="stable"):
        if not amounts[held, label].any():
            options = np.flatnonzero((amounts[:, label] > 0) & (amounts <= spare).all(1))
            if len(options):
                take(options[0])
    room = fraction * pixels.sum() - pixels[held].sum()
    for row in np.flatnonzero(~held).tolist():
        if pixels[row] / 2 <= room and (amounts[row] <= spare).all():
            room -= pixels[row]
            take(row)
    if not amounts[held].any():  # Every group has most of some class.
        take(int(np.argmin(np.where(amounts.any(1), (amounts / amounts.sum(0).clip(min=1)).max(1), np.inf))))
    if held.all():
        held[amounts.sum(1).argmax()] = False
    return {name for name, is_held in zip(names, held, strict=True) if is_held}
