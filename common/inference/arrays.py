"""A back end's output is a numpy array, or a tensor that stays on its device. The same code works on both."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else np.asarray(array.cpu())


def beside(other: Array, values: Array) -> Array:
    """The values in the other array's library and on its device."""
    if isinstance(other, np.ndarray):
        return on_host(values)
    if isinstance(values, np.ndarray):  # torch refuses a flipped view.
        values = values.copy()
    return library_of(other).asarray(values, device=other.device)


def largest(scores: Array) -> Array:
    """For each pixel of `[classes, H, W]`, the class with the highest score, as uint8."""
    if not isinstance(scores, np.ndarray):
        return scores.max(0).indices.byte()  # torch's `argmax` is several times slower on a CPU.
    # So is numpy's, thirteen times, along the first axis.
    best, labels = scores[0].copy(), np.zeros(scores.shape[1:], np.uint8)
    for label, plane in enumerate(scores[1:], 1):
        np.maximum(labels, (plane > best) * np.uint8(label), out=labels)
        np.maximum(best, plane, out=best)
    return labels


def mix(first: Array, second: Array, share: np.ndarray) -> Array:
    """From the first at a share of 0 to the second at 1."""
    return first + (second - first) * beside(first, share.astype(np.float32))
