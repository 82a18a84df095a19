"""Blending overlapping tiles of probabilities, keeping only the strips that later tiles still need."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from common.tiling import Rect, Tiling

_STRIPS_IN_MEMORY_BYTES = 32 << 20
# A network sees least at a tile's very edge, so this share of the overlap at either end gets no say.
_BLIND_SHARE = 0.2


class Blender:
    """Takes tiles in row order, on whatever device they are, and gives back the part of each that is final."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        self._from_left: Tensor | None = None
        self._from_above: dict[int, Tensor | Path] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def add(self, rect: Rect, tile: Tensor | None) -> tuple[Rect, Tensor | None]:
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
            tile[:, :, :overlap] = left.lerp(tile[:, :, :overlap], self._ramp(tile))
        if right < rect.right:
            self._from_left = tile[:, :, final.width :].clone()
        tile = tile[:, :, : final.width]
        if above is not None:
            strip = torch.from_numpy(np.load(above)).to(tile.device) if isinstance(above, Path) else above
            tile[:, :overlap] = strip.lerp(tile[:, :overlap], self._ramp(tile)[:, None])
        if bottom < rect.bottom:
            self._from_above[rect.left] = self._keep(tile[:, final.height :], rect.left)
        return final, tile[:, : final.height]

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _ramp(self, like: Tensor) -> Tensor:
        along = (torch.arange(self._tiling.overlap, device=like.device) + 0.5) / self._tiling.overlap
        return ((along - _BLIND_SHARE) / (1 - 2 * _BLIND_SHARE)).clamp(0, 1)

    def _keep(self, strip: Tensor, left: int) -> Tensor | Path:
        """The strips of a wide scene wait on disk, so that memory does not grow with the width."""
        if left * strip.shape[0] * strip.shape[1] * strip.element_size() < _STRIPS_IN_MEMORY_BYTES:
            return strip.clone()
        self._scratch = self._scratch or tempfile.TemporaryDirectory()
        path = Path(self._scratch.name, f"{left}.npy")
        np.save(path, strip.contiguous().cpu().numpy())
        return path
