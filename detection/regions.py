"""The training ground in parts of about a crop's size, and how rare each class is on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.boxes import centres
from common.data.decode import gap_shares
from common.data.labels.dataset import LabelledImage
from common.data.store import Store

# An image of up to this many crops a side is drawn as one.
_WHOLE_CROPS = 2.5
# A region with an object counts for this much, however little of it holds data.
_LEAST_SHARE = 1 / 16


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
    extents = np.array([image.size for image in images])
    counts = np.where(extents <= _WHOLE_CROPS * crop, 1, np.ceil(extents / crop)).astype(int)
    steps, totals = extents / counts, counts.prod(1)
    firsts = totals.cumsum() - totals
    owners = np.repeat(np.arange(len(images)), totals)
    corners = np.column_stack(np.divmod(np.arange(len(owners)) - firsts[owners], counts[owners, 1])) * steps[owners]

    of_box = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])
    points = centres(np.concatenate([image.boxes for image in images]))
    across, down = np.minimum(points // steps[of_box], counts[of_box] - 1).astype(int).T
    holds = np.zeros((len(owners), class_count), bool)
    holds[firsts[of_box] + across * counts[of_box, 1] + down, np.concatenate([image.labels for image in images])] = True

    crops = np.maximum(steps.prod(1) / crop**2, 1 / totals)[owners]
    bounds = np.hstack([corners, corners + steps[owners]])
    for index in np.flatnonzero(store.gaps).tolist():
        own = slice(firsts[index], firsts[index] + totals[index])
        crops[own] *= np.maximum(1 - gap_shares(store[index], bounds[own]), holds[own].any(1) * _LEAST_SHARE)
    return Regions(owners, bounds, crops, holds)


def class_shares(holds: np.ndarray) -> np.ndarray:
    """For each class, its share of the images or regions that hold any object."""
    shares: np.ndarray = holds.sum(0) / max(holds.any(1).sum(), 1)
    return shares


def repeat_factors(holds: np.ndarray, threshold: float) -> np.ndarray:
    """Repeat-factor sampling: an image is drawn sqrt(threshold / share) times as often, for its rarest class."""
    factors: np.ndarray = np.sqrt(holds * threshold / class_shares(holds).clip(min=1e-9)).max(1, initial=1)
    return factors
