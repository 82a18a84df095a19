"""Cutting a scene into overlapping tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Tiles start on the networks' coarsest grid, so that each sees the features that one untiled pass would.
NETWORK_STRIDE = 32


class Rect(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


def round_up(length: int, multiple: int = NETWORK_STRIDE) -> int:
    return -(-length // multiple) * multiple


def spans(length: int, tile: int, overlap: int) -> list[tuple[int, int]]:
    """The fewest spans of at most `tile` that cover `length`, nearly equal, each sharing exactly `overlap`."""
    if length <= tile:
        return [(0, length)]
    count = -(-(length - overlap) // (tile - overlap))
    step = max(round_up(-(-(length - overlap) // count)), overlap)
    return [(start, min(start + step + overlap, length)) for start in range(0, length - overlap, step)]


@dataclass(frozen=True)
class Tiling:
    width: int
    height: int
    tile: int
    overlap: int

    def __len__(self) -> int:
        return len(spans(self.width, self.tile, self.overlap)) * len(spans(self.height, self.tile, self.overlap))

    def __iter__(self) -> Iterator[Rect]:
        """Row by row, which is the only fast order for PNG, JPEG and striped TIFF."""
        columns = spans(self.width, self.tile, self.overlap)
        for top, bottom in spans(self.height, self.tile, self.overlap):
            for left, right in columns:
                yield Rect(left, top, right, bottom)


def blocks(width: int, height: int, side: int) -> Iterator[Rect]:
    """A plain grid without overlap, row by row."""
    for top in range(0, height, side):
        for left in range(0, width, side):
            yield Rect(left, top, min(left + side, width), min(top + side, height))
