"""Masks that are drawn as vector layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from common.card import NO_CLASS, Category
from common.data.decode import burn
from common.data.hold_out import area_of
from common.data.layers import find_layers, label_rasters, labelled_areas
from common.errors import UserError, some
from common.masks.coding import Coding
from common.masks.samples import Drawing, NoMasks, Sample, find_samples, pair_folders
from common.settings import LabelSettings
from common.tiling import Rect

# Less bare ground than this is the slivers between polygons that were meant to touch.
_LEAST_BACKGROUND = 0.01


def find_labelled(root: Path, settings: LabelSettings, one_class: str | None = None) -> dict[str, list[Sample]]:
    """Images with mask files, or else with vector layers."""
    files = find_layers(root, settings)
    if settings.labels and not files:
        if not root.is_dir() and settings.labels[0].is_file():
            return _within({"train": [Sample(root, settings.labels[0], root.name)]}, settings)
        return _within({"train": pair_folders(root, settings.labels[0])}, settings)
    try:
        if not settings.labels:
            return _within(find_samples(root), settings)
    except NoMasks:
        if not files:
            raise
    return {
        split: [Sample(item.path, Drawing(item.shapes, item.classes), item.name, area=item.area) for item in rasters]
        for split, rasters in label_rasters(root, files, settings, one_class).items()
    }


def _within(splits: dict[str, list[Sample]], settings: LabelSettings) -> dict[str, list[Sample]]:
    if settings.labelled_area is None:
        return splits
    on = labelled_areas(settings.labelled_area)
    cut = {split: [replace(sample, area=on(sample.path)) for sample in own] for split, own in splits.items()}
    return {split: [sample for sample in own if not sample.area.is_empty] for split, own in cut.items()}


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
    for sample in samples:
        assert isinstance(sample.mask, Drawing)
        area = area_of(sample)
        scale = min(1.0, 1024 / max(area.bounds))
        shapes = shapely.transform(np.append(area, sample.mask.shapes), lambda points, scale=scale: points * scale)
        frame = Rect(0, 0, *(np.ceil(shapely.bounds(shapes[0])[2:]).astype(int).tolist()))
        counted = burn(shapes[:1], np.ones(1, int), frame, 0).view(bool)
        covered = burn(shapes[1:], np.ones(len(shapes) - 1, int), frame, 0).view(bool)
        bare, total = bare + (counted & ~covered).sum() / scale**2, total + counted.sum() / scale**2
    return bare > _LEAST_BACKGROUND * total
