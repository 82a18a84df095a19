"""How a data set's mask files stand for classes: by value, by colour, or as dark and bright."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np
import shapely
from pydantic import BaseModel
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from common.cache import content_key, remembered
from common.card import NO_CLASS
from common.data.decode import burn, strips, window_of
from common.data.faults import checking, is_listing
from common.data.imagery import colour_table, open_raster, readable
from common.errors import UserError, some
from common.masks.samples import Drawing
from common.threads import cpu_cores, ordered_map
from common.tiling import Rect

_UNKNOWN = 254
_GREY = 0x010101


class RawMask(NamedTuple):
    values: np.ndarray
    """`[H, W]` values, or colours packed as 0xRRGGBB."""
    packed: bool
    palette: np.ndarray | None
    """The packed colour of each value."""
    nodata: int | None

    def colours(self) -> np.ndarray:
        if self.palette is not None:
            return self.palette[self.values]
        return self.values if self.packed else self.values.clip(0, 255).astype(np.int32) * _GREY

    def gaps(self) -> np.ndarray:
        """Where the file has no data. A nodata value of 255 beside nothing but 0 is the white of the mask."""
        gaps: np.ndarray = self.values == self.nodata
        return gaps & (self.nodata != 255 or bool(self.values[~gaps].any()))

    def brightness(self) -> np.ndarray:
        """The brightest band, on a 0-255 scale. A mask of 0 and 1 counts as black and white."""
        if self.packed or self.palette is not None:
            colours = self.colours()
            values = np.maximum.reduce([colours >> 16, colours >> 8 & 255, colours & 255])
        else:
            values = self.values * ~self.gaps()
            values = values >> 8 if values.max() > 255 else values
        return (values * 255 if values.max() == 1 else values).astype(np.uint8)


def read_mask(path: Path) -> RawMask:
    with readable(path), open_raster(path) as dataset:
        return read_mask_part(dataset, path, Rect(0, 0, dataset.width, dataset.height))


def read_mask_part(dataset: DatasetReader, path: Path, rect: Rect) -> RawMask:
    if dataset.count > 4:
        raise UserError(f"{path} has {dataset.count} bands. A mask has one, or three for colours.")
    with readable(path):
        bands = dataset.read([1, 2, 3] if dataset.count >= 3 else [1], window=window_of(rect))
    palette = _pack(colour_table(dataset).T) if dataset.colorinterp[0] == ColorInterp.palette else None
    nodata = dataset.nodata
    if bands.dtype.kind == "f":
        empty = np.isnan(bands) | (bands == nodata if nodata else False)
        bands, nodata = np.where(empty, -1, bands), -1
        if (bands % 1).any():
            if bands.min() < 0 or bands.max() > 1:
                raise UserError(f"{path} holds fractions, not class values. Rasterize it again without smoothing.")
            bands = (bands * 255).round()
    if bands.dtype != np.uint8:
        bands = bands.astype(np.int32)
    packed = any(not np.array_equal(bands[0], band) for band in bands[1:])
    # GIS tools mark 0 as nodata only to draw the background as clear.
    return RawMask(
        _pack(bands) if packed else bands[0],
        packed,
        palette,
        int(nodata) if nodata and not packed and np.isfinite(nodata) else None,
    )


def _pack(bands: np.ndarray) -> np.ndarray:
    colours: np.ndarray = bands[0].astype(np.int32) << 16 | bands[1].astype(np.int32) << 8 | bands[2]
    return colours


class Coding(BaseModel):
    kind: Literal["values", "colours", "brightness", "drawn"]
    labels: dict[int, int] = {}
    """The position of each value's or packed colour's class, or NO_CLASS for those that are ignored."""

    names: dict[str, int] = {}
    """Likewise for the class names of vector layers."""
    bare: int = NO_CLASS
    """What ground that no shape covers is."""

    def draw(self, drawing: Drawing, rect: Rect) -> np.ndarray:
        bounds = shapely.bounds(drawing.shapes)
        near = ((bounds[:, :2] < rect[2:]) & (bounds[:, 2:] > rect[:2])).all(1)
        return burn(
            drawing.shapes[near], np.array([self.names[name] for name in drawing.classes[near]]), rect, self.bare
        )

    def decode(self, mask: RawMask, path: Path) -> np.ndarray:
        """`[H, W]` uint8 positions of classes."""
        if self.kind == "brightness":
            return np.where(mask.gaps(), np.uint8(NO_CLASS), mask.brightness() >= 128)
        if self.kind == "values" and mask.packed:
            raise _needs_colours(path, mask)
        codes = mask.colours() if self.kind == "colours" else mask.values
        low = min(int(codes.min()), 0)
        if int(codes.max()) - low >= 1 << 24:
            codes, low = np.where(codes == mask.nodata, 0, codes).clip(0, 1 << 24), 0
        table = np.full(int(codes.max()) - low + 1, _UNKNOWN, np.uint8)
        for code, label in self.labels.items():
            if 0 <= code - low < len(table):
                table[code - low] = label
        labels = table[codes - low if low else codes]
        if mask.nodata is not None and mask.nodata not in self.labels:
            labels[mask.values == mask.nodata] = NO_CLASS
        if self.kind == "colours" and (labels == _UNKNOWN).any():
            _ignore_blends(labels)
            labels[(labels == _UNKNOWN) & (mask.values == 255) & (mask.palette is not None)] = NO_CLASS
        if len(unknown := codes[labels == _UNKNOWN]):
            found, counts = np.unique(unknown, return_counts=True)
            code = found[counts.argmax()]
            named = f"colour #{code:06X}" if self.kind == "colours" else f"value {code}"
            raise UserError(
                f'{path} has {named} ({counts.max():,} pixels), which is not in "classes". '
                'Add it as a class, or list it under "ignore".'
            )
        return labels


def _ignore_blends(labels: np.ndarray) -> None:
    """Anti-aliasing mixes colours where two classes meet. Any other unknown colour stays unknown."""
    unknown, around = labels == _UNKNOWN, np.ones((5, 5), np.uint8)
    lowest = cv2.erode(np.where(unknown, 255, labels).astype(np.uint8), around)
    highest = cv2.dilate(np.where(unknown, 0, labels).astype(np.uint8), around)
    labels[unknown & (lowest < highest)] = NO_CLASS


def _needs_colours(path: Path, mask: RawMask) -> UserError:
    colours, counts = np.unique(mask.colours(), return_counts=True)
    listed = some((f"#{colour:06X}" for colour in colours[np.argsort(-counts)]), 8)
    return UserError(
        f'{path} is a colour mask ({listed}). Give each class\'s colour under "classes" in a config, '
        "as configs/dubai.yaml does."
    )


def given_coding(classes: Mapping[str, int | str], ignore: Sequence[int | str]) -> Coding:
    by_colour = any(isinstance(code, str) for code in classes.values())

    def number(code: int | str) -> int:
        return int(code[1:], 16) if isinstance(code, str) else code * _GREY if by_colour else code

    labels = {} if by_colour else {255: NO_CLASS}
    labels |= {number(code): position for position, code in enumerate(classes.values())}
    return Coding(
        kind="colours" if by_colour else "values", labels=labels | dict.fromkeys(map(number, ignore), NO_CLASS)
    )


@dataclass
class Contents:
    """What a set of mask files holds."""

    values: list[int]
    colours: list[int]
    by_colour: Path | None
    """A file that shows that the colours, not the values, are what counts."""

    @property
    def is_dark_and_bright(self) -> bool:
        """Two levels, or the many levels that anti-aliasing and JPEG put between them."""
        levels = sorted(colour // _GREY for colour in self.colours if colour % _GREY == 0)
        smooth = len(levels) > 64 and sum(128 <= level < 255 for level in levels) > 32
        return len(levels) == len(self.colours) and (smooth or levels == [0, 255]) and (smooth or len(self.values) <= 2)

    def refuse_colours(self) -> None:
        if self.by_colour:
            raise _needs_colours(self.by_colour, read_mask(self.by_colour))


def survey_masks(paths: Sequence[Path]) -> Contents:
    def survey() -> tuple[list[int], list[int], int | None]:
        meanings: dict[int, int] = {}
        values: set[int] = set()
        colours: set[int] = set()
        by_colour = None
        for index, parts in enumerate(ordered_map(_distinct_parts, paths, cpu_cores())):
            for mask in parts:
                own, shown = mask.values.tolist(), mask.colours().tolist()
                colours.update(shown)
                values.update([] if mask.packed else own)
                # Programs that shrink a PNG number each file's palette anew.
                pairs = zip(own, shown, strict=True) if mask.palette is not None else []
                if mask.packed or any(meanings.setdefault(value, colour) != colour for value, colour in pairs):
                    by_colour = index
        return sorted(values), sorted(colours), by_colour

    values, colours, example = survey() if is_listing() else remembered("masks", content_key(paths, "contents"), survey)
    return Contents(values, colours, None if example is None else paths[example])


def _distinct_parts(path: Path) -> list[RawMask]:
    with checking(path, "bad mask"), open_raster(path) as dataset:
        return [_distinct(read_mask_part(dataset, path, rect)) for rect in strips(Rect(0, 0, *dataset.shape[::-1]))]
    return []


def _distinct(mask: RawMask) -> RawMask:
    flat = mask.values.ravel()
    values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))  # Masks are mostly runs of one value.
    distinct = mask._replace(values=values)
    return distinct._replace(values=values[~distinct.gaps()])
