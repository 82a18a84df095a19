"""Copy-paste from boxes alone: the host finds free ground, and the device blends the patches in."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from common.boxes import areas, intersect, sizes
from common.data.labels.dataset import LabelledImage
from common.data.store import Piece

MOST_PASTES = 4
"""On one crop."""
# Ground around a box that comes with it and fades out, so that the seam does not mark the box's edge.
_MARGIN = 8
_TRIES = 96
# The corners of a box are mostly ground, so a patch may hide a little of one.
_MOST_HIDDEN = 0.2


def free_place(
    rng: np.random.Generator, size: np.ndarray, bounds: Sequence[float], taken: np.ndarray, most_hidden: float = 0
) -> np.ndarray | None:
    """A random box of this whole size within the bounds that hides at most a share of each taken box, if any does."""
    room = np.subtract(bounds[2:], bounds[:2]) - size
    if (room < 0).any():
        return None
    corners = (bounds[:2] + room * rng.random((_TRIES, 2))).round().astype(int)
    places = np.hstack([corners, corners + size])
    # Nor may a small patch lie on a large object.
    limits = most_hidden * np.minimum(areas(taken), size.prod())
    free = (areas(intersect(places[:, None], taken)) <= limits).all(1)
    return places[free.argmax()] if free.any() else None


class RareObjects:
    def __init__(self, images: Sequence[LabelledImage], rare: np.ndarray) -> None:
        whole: dict[int, list[tuple[int, np.ndarray]]] = {}
        cut: dict[int, list[tuple[int, np.ndarray]]] = {}
        for index, image in (pair for pair in enumerate(images) if rare[pair[1].labels].any()):
            for box, label in zip(image.boxes[rare[image.labels]], image.labels[rare[image.labels]], strict=True):
                patch = intersect(box.round() + np.multiply(_MARGIN, (-1, -1, 1, 1)), (0, 0, *image.size))
                at_edge = (np.abs(patch - box) < 2).any()
                (cut if at_edge else whole).setdefault(int(label), []).append((index, patch.astype(int)))
        # What an image's edge has cut off looks like nothing in the middle of another.
        self._classes = list((cut | whole).values())

    def __bool__(self) -> bool:
        return bool(self._classes)

    def place(
        self, rng: np.random.Generator, canvas: int, count: int, bounds: Sequence[int], taken: np.ndarray
    ) -> list[Piece]:
        """Up to `count` objects, of every rare class alike. One that finds no room is left out."""
        pieces = []
        for _ in range(min(count, MOST_PASTES)):
            objects = self._classes[rng.integers(len(self._classes))]
            index, patch = objects[rng.integers(len(objects))]
            core = free_place(rng, np.maximum(sizes(patch) - _MARGIN, 1), bounds, taken, _MOST_HIDDEN)
            if core is not None:
                left, top = (core[:2] - _MARGIN // 2).tolist()
                width, height = sizes(patch).tolist()
                x, y = left - int(patch[0]), top - int(patch[1])
                pieces.append(Piece(canvas, index, x, y, (left, top, left + width, top + height)))
                taken = np.vstack([taken, pieces[-1].bounds])
        return pieces


def blend_patches(canvases: Tensor, patches: Tensor, bounds: Tensor, feather: int = _MARGIN) -> Tensor:
    """`[N, H, W, C]` canvases with the parts of `patches` within `[N, K, 4]` bounds laid over them."""

    def ramp(axis: int) -> Tensor:
        steps = torch.arange(canvases.shape[2 - axis], device=canvases.device) + 0.5
        return (torch.minimum(steps - bounds[..., axis, None], bounds[..., axis + 2, None] - steps) / feather).clamp(
            0, 1
        )

    opacity = torch.einsum("nky,nkx->nyx", ramp(1), ramp(0)).clamp(max=1)
    return canvases.float().lerp_(patches.float(), opacity[..., None])
