"""Blending overlapping tiles of probabilities, keeping only the strips that later tiles still need."""

import tempfile
from pathlib import Path

import numpy as np

from common.inference.arrays import Array, beside, library_of, mix, on_host
from common.tiling import Rect, Tiling

_STRIPS_IN_MEMORY_BYTES = 32 << 20
# A network sees least at a tile's very edge, so this share of the overlap at either end gets no say.
_BLIND_SHARE = 0.2


class Blender:
    """Takes tiles in row order, on whatever device they are, and gives back the part of each that is final."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        along = (np.arange(tiling.overlap) + 0.5) / max(tiling.overlap, 1)
        self._ramp = ((along - _BLIND_SHARE) / (1 - 2 * _BLIND_SHARE)).clip(0, 1)
        self._from_left: Array | None = None
        self._from_above: dict[int, Array | Path] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def add(self, rect: Rect, tile: Array | None) -> tuple[Rect, Array | None]:
        """`tile` is `[classes, H, W]`, or None where the scene is empty."""
        overlap = self._tiling.overlap
        right = rect.right - overlap * (rect.right < self._tiling.width)
        bottom = rect.bottom - overlap * (rect.bottom < self._tiling.height)
        final = Rect(rect.left, rect.top, right, bottom)
        left, above = self._from_left, self._from_above.pop(rect.left, None)
        self._from_left = None
        if tile is None or not overlap:
            return final, tile
        if left is not None:
            tile[:, :, :overlap] = mix(left, tile[:, :, :overlap], self._ramp)
        if right < rect.right:
            self._from_left = _copy(tile[:, :, final.width :])
        tile = tile[:, :, : final.width]
        if above is not None:
            strip = beside(tile, np.load(above)) if isinstance(above, Path) else above
            tile[:, :overlap] = mix(strip, tile[:, :overlap], self._ramp[:, None])
        if bottom < rect.bottom:
            self._from_above[rect.left] = self._keep(tile[:, final.height :], rect.left)
        return final, tile[:, : final.height]

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _keep(self, strip: Array, left: int) -> Array | Path:
        """The strips of a wide scene wait on disk, so that memory does not grow with the width."""
        if left * strip.shape[0] * strip.shape[1] * strip.itemsize < _STRIPS_IN_MEMORY_BYTES:
            return _copy(strip)
        self._scratch = self._scratch or tempfile.TemporaryDirectory()
        path = Path(self._scratch.name, f"{left}.npy")
        np.save(path, on_host(strip))
        return path


def _copy(part: Array) -> Array:
    """A view would keep its whole tile in memory."""
    return library_of(part).asarray(part, copy=True)
