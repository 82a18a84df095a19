"""The classes of land cover that is drawn as vector layers."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import shapely

from common.card import NO_CLASS, Category
from common.data.decode import burn, frame_of, window_of
from common.data.imagery import ANY_VALUES, Scene
from common.errors import UserError, some
from common.masks.coding import Coding
from common.masks.samples import Drawing, Sample
from common.tiling import Rect

# Less bare ground than this is the slivers between polygons that were meant to touch.
_LEAST_BACKGROUND = 0.01
_SAMPLED_IMAGES, _SAMPLED_SIDE = 64, 256


def drawn_names(splits: Mapping[str, Sequence[Sample]]) -> set[str]:
    masks = (sample.mask for samples in splits.values() for sample in samples)
    return {name for mask in masks if isinstance(mask, Drawing) for name in mask.classes.tolist()}


def drawn_coding(
    splits: Mapping[str, Sequence[Sample]], classes: Sequence[Category], aliases: Mapping[str, int], background: bool
) -> Coding:
    names = {**aliases, **{category.name: position for position, category in enumerate(classes)}}
    if unknown := sorted(drawn_names(splits) - set(names)):
        raise UserError(
            f'The labels have the class "{unknown[0]}", which is not among {some(names, 10)}. '
            'Check --class-field, or add it under "classes".'
        )
    bare = next((position for position, item in enumerate(classes) if item.is_background and background), NO_CLASS)
    return Coding(kind="drawn", names=names, bare=bare)


def has_bare_ground(samples: Sequence[Sample]) -> bool:
    """Whether the shapes leave a part of the labelled ground uncovered."""
    bare = total = 0.0
    for sample in samples[:: len(samples) // _SAMPLED_IMAGES + 1]:
        assert isinstance(sample.mask, Drawing)
        with Scene(sample.path, ANY_VALUES) as scene:
            frame = frame_of(sample.area, (scene.grid.width, scene.grid.height))
            scale = min(1.0, _SAMPLED_SIDE / max(frame.width, frame.height))
            small = Rect(0, 0, max(round(frame.width * scale), 1), max(round(frame.height * scale), 1))
            counted = (
                scene.read_values(window_of(frame), (small.height, small.width), True)[1]
                if scene.may_have_gaps
                else None
            )
        shapes = np.append(sample.area or shapely.box(*frame), sample.mask.shapes)
        shapes = shapely.transform(shapes, partial(_to_small, frame=frame, small=small))
        inside, covered = (burn(own, np.ones(len(own), int), small, 0).view(bool) for own in (shapes[:1], shapes[1:]))
        inside &= True if counted is None else counted
        bare, total = bare + (inside & ~covered).sum() / scale**2, total + inside.sum() / scale**2
    return bare > _LEAST_BACKGROUND * total


def _to_small(points: np.ndarray, frame: Rect, small: Rect) -> np.ndarray:
    return (points - frame[:2]) * (small.width / frame.width, small.height / frame.height)
