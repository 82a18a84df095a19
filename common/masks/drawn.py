"""Masks that are drawn as vector layers."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from common.card import NO_CLASS, Category
from common.data.decode import burn, frame_of, window_of
from common.data.imagery import ANY_VALUES, Scene
from common.data.layers import find_layers
from common.data.overlay import label_rasters, within_area
from common.data.splits import split_of
from common.errors import UserError, some
from common.masks.coding import Coding
from common.masks.samples import Drawing, NoMasks, Sample, find_samples, pair_folders
from common.settings.data import LabelSettings
from common.tiling import Rect

# Less bare ground than this is the slivers between polygons that were meant to touch.
_LEAST_BACKGROUND = 0.01
_SAMPLED_IMAGES, _SAMPLED_SIDE = 64, 256


def find_labelled(root: Path, settings: LabelSettings, one_class: str | None = None) -> dict[str, list[Sample]]:
    """Images with mask files, or else with vector layers."""
    files = find_layers(root, settings)
    if settings.labels and not files:
        if not root.is_dir() and settings.labels[0].is_file():
            return within_area({"train": [Sample(root, settings.labels[0], root.name)]}, settings.labelled_area)
        paired = sorted(pair_folders(root, settings.labels[0]), key=_split)
        return within_area({split: list(own) for split, own in groupby(paired, _split)}, settings.labelled_area)
    try:
        if not settings.labels:
            return within_area(find_samples(root), settings.labelled_area)
    except NoMasks:
        if not files:
            raise
    return {
        split: [Sample(item.path, Drawing(item.shapes, item.classes), item.name, area=item.area) for item in rasters]
        for split, rasters in label_rasters(root, files, settings, one_class).items()
    }


def _split(sample: Sample) -> str:
    return split_of(sample.name)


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
