"""A small copy of a scene, put together from the tiles that pass by, so that the file is read only once."""

import cv2
import numpy as np

from common.geo import Grid
from common.tiling import Rect

_LONGEST_SIDE = 2560


class Thumbnail:
    def __init__(self, grid: Grid, channels: int | None = None) -> None:
        """Without channels it holds labels, which are never averaged."""
        self.scale = min(1.0, _LONGEST_SIDE / max(grid.width, grid.height))
        shape = [max(1, round(side * self.scale)) for side in (grid.height, grid.width)]
        self.pixels = np.full([*shape, channels] if channels else shape, 255, np.uint8)

    def paste(self, values: np.ndarray, rect: Rect, rect_scale: tuple[float, float] = (1, 1)) -> None:
        place = Rect(*(round(edge / scale * self.scale) for edge, scale in zip(rect, rect_scale * 2, strict=True)))
        target = self.pixels[place.slices]
        if target.size:
            method = cv2.INTER_AREA if values.ndim == 3 else cv2.INTER_NEAREST_EXACT
            target[...] = cv2.resize(np.ascontiguousarray(values), target.shape[1::-1], interpolation=method)
