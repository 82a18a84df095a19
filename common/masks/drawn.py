"""Masks that are drawn as vector layers."""

from itertools import groupby
from pathlib import Path

from common.data.layers import find_layers
from common.data.overlay import label_rasters, within_area
from common.data.splits import split_of
from common.masks.samples import Drawing, NoMasks, Sample, find_samples, pair_folders
from common.settings.data import LabelSettings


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
