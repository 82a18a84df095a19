"""The training ground in parts of about a crop's size, and how rare each class is on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.boxes import centres
from common.data.decode import is_gap
from common.data.labels.dataset import LabelledImage
from common.data.store import Store

# An image of up to this many crops a side is drawn as one.
_WHOLE_CROPS = 2.5
_SPOTS = (np.indices((4, 4)).reshape(2, -1).T + 0.5) / 4


class Regions(NamedTuple):
    """A row a region. Small images are one region each; a scene is many, so that its rare classes can be found."""

    images: np.ndarray
    bounds: np.ndarray
    """Left, top, right and bottom."""
    crops: np.ndarray
    """How many crops its labelled ground holds."""
    holds: np.ndarray
    """`[regions, classes]`: whether an object of the class has its centre there."""


def find_regions(images: Sequence[LabelledImage], store: Store, class_count: int, crop: float) -> Regions:
    parts = []
    for index, image in enumerate(images):
        counts = [1 if side <= _WHOLE_CROPS * crop else math.ceil(side / crop) for side in image.size]
        step = np.divide(image.size, counts)
        corners = np.indices(counts).reshape(2, -1).T * step
        bounds = np.hstack([corners, corners + step])
        holds = np.zeros((len(bounds), class_count), bool)
        cells = np.minimum(centres(image.boxes) // step, np.subtract(counts, 1)).astype(int)
        holds[cells[:, 0] * counts[1] + cells[:, 1], image.labels] = True
        crops = np.full(len(bounds), max(step.prod() / crop**2, 1 / len(bounds)))
        if store.gaps[index]:
            columns, rows = (corners[:, None] + step * _SPOTS).astype(int).transpose(2, 0, 1)
            crops *= np.maximum(1 - is_gap(store[index][rows, columns]).mean(1), holds.any(1) / len(_SPOTS))
        parts.append((np.full(len(bounds), index), bounds, crops, holds))
    return Regions(*map(np.concatenate, zip(*parts, strict=True)))


def class_shares(holds: np.ndarray) -> np.ndarray:
    """For each class, its share of the images or regions that hold any object."""
    shares: np.ndarray = holds.sum(0) / max(holds.any(1).sum(), 1)
    return shares


def repeat_factors(holds: np.ndarray, threshold: float) -> np.ndarray:
    """Repeat-factor sampling: an image is drawn sqrt(threshold / share) times as often, for its rarest class."""
    factors: np.ndarray = np.sqrt(holds * threshold / class_shares(holds).clip(min=1e-9)).max(1, initial=1)
    return factors
