"""Decoding an image, or its labelled part, in strips that keep memory small."""

import math
import shutil
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from common.boxes import sizes
from common.cache import cache_folder
from common.card import NO_CLASS
from common.data.imagery import FILL, Scene
from common.errors import UserError
from common.tiling import Rect

Area: TypeAlias = shapely.Geometry | None
"""The part of an image that counts, in its pixels; None for all of it."""
_STRIP_PIXELS = 1 << 23
_SPOTS = (np.indices((4, 4)).reshape(2, -1).T + 0.5) / 4


class Decoded(NamedTuple):
    pixels: np.ndarray
    """`[H, W, C]` uint8. A mask rides along as the last channel."""
    pixel_size: float | None = None
    grey: bool = False
    gaps: bool = False
    """Its pixels that are FILL in every band hold no data."""
    continues: bool = False
    """These are the next rows of the image before."""


def frame_of(area: Area, size: tuple[int, int]) -> Rect:
    """The part of an image that is stored."""
    if area is None:
        return Rect(0, 0, *size)
    left, top, right, bottom = np.round(area.bounds, 3).clip(0, size * 2).tolist()
    return Rect(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))


def strips(frame: Rect) -> Iterator[Rect]:
    rows = max(_STRIP_PIXELS // frame.width // 256 * 256, 64)
    for top in range(frame.top, frame.bottom, rows):
        yield frame._replace(top=top, bottom=min(top + rows, frame.bottom))


def window_of(rect: Rect) -> Window:
    return Window(rect.left, rect.top, rect.width, rect.height)


def burn(shapes: np.ndarray, values: np.ndarray, rect: Rect, fill: int) -> np.ndarray:
    """uint8 pixels of a part of an image, with each shape's value where it covers their centres. Later ones win."""
    # Cutting first spares GDAL the edges that lie elsewhere.
    cut = shapely.clip_by_rect(shapes, rect.left - 1, rect.top - 1, rect.right + 1, rect.bottom + 1)
    shown = shapely.area(cut) > 0
    pixels = np.full((rect.height, rect.width), fill, np.uint8)
    if shown.any():
        place = Affine.translation(rect.left, rect.top)
        rasterize(zip(cut[shown], values[shown].tolist(), strict=True), out=pixels, transform=place)
    return pixels


def inside(area: Area, rect: Rect) -> np.ndarray | None:
    """Which pixels of a part of an image lie in the area; None if all do."""
    if area is None or area.covers(shapely.box(*rect)):
        return None
    return burn(np.array([area]), np.ones(1, int), rect, 0).view(bool)


def all_of(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The pixels that are in both masks, where None stands for all."""
    return first if second is None else second if first is None else first & second


def decode_frame(
    scene: Scene, frame: Rect, area: Area, labels: Callable[[Rect], np.ndarray] | None = None
) -> Iterator[Decoded]:
    """One stored image. What has no data or lies outside the area is ignored in `labels`, or else becomes a gap."""
    needed, cache = frame.width * frame.height * (max(scene.band_count, 3) + bool(labels)), cache_folder("decoded")
    if needed > _STRIP_PIXELS and needed > shutil.disk_usage(cache).free:
        raise UserError(
            f"{scene.name} takes {needed / 1e9:,.1f} GB decoded, more than is free in {cache}. "
            "Give a --labelled-area, or set OVERFLIGHT_CACHE to a folder on a larger disk."
        )
    gaps = labels is None and (scene.may_have_gaps or not (area is None or area.covers(shapely.box(*frame))))
    for rect in strips(frame):
        pixels, valid = scene.read(window_of(rect))
        valid = all_of(valid, inside(area, rect))
        if labels:
            classes = labels(rect)
            pixels = np.dstack([pixels, classes if valid is None else np.where(valid, classes, np.uint8(NO_CLASS))])
        elif gaps:
            pixels[..., 0] += is_gap(pixels)  # So that no real pixel is taken for one.
            if valid is not None:
                pixels[~valid] = FILL
        yield Decoded(pixels, scene.pixel_size, scene.grey, gaps, continues=rect.top > frame.top)


def is_gap(pixels: np.ndarray) -> np.ndarray:
    """Of a stored image that has gaps."""
    gap: np.ndarray = np.logical_and.reduce([band == FILL for band in np.moveaxis(pixels, -1, 0)])
    return gap


def gap_shares(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """About how much of each box holds no data, in a stored image that has gaps."""
    spots = boxes[:, None, :2] + sizes(boxes)[:, None] * _SPOTS
    columns, rows = spots.clip(0, np.subtract(pixels.shape[1::-1], 1)).astype(int).transpose(2, 0, 1)
    shares: np.ndarray = is_gap(pixels[rows, columns]).mean(1)
    return shares
