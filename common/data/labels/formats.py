"""Reading box labels in any supported format, and converting between the formats."""

import gc
from pathlib import Path

from common.data.labels import coco, table, vector, voc, yolo
from common.data.labels.dataset import BoxDataset, LabelSource, copy_images
from common.data.overlay import within_area
from common.data.splits import mark_like, split_named
from common.errors import UserError
from common.files import find_files, new_folder, subfolders
from common.settings.data import LabelSettings

# Layers come before tables, since a table beside them is most often an export of their fields.
_READERS = coco.read, yolo.read, voc.read, vector.read, table.read
_WRITERS = {"coco": coco.write, "yolo": yolo.write, "voc": voc.write, "csv": table.write}


def find_boxes(root: Path, settings: LabelSettings | None = None) -> BoxDataset | None:
    source = LabelSource(root, settings or LabelSettings())
    collecting = gc.isenabled()
    gc.disable()  # It would walk a large label file's million objects again and again while they are being made.
    try:
        return next(filter(None, (read(source) for read in _READERS)), None)
    finally:
        if collecting:
            gc.enable()


def read_boxes(root: Path, settings: LabelSettings | None = None) -> BoxDataset:
    dataset, where = find_boxes(root, settings), settings.labels[0] if settings and settings.labels else root
    if dataset is None:
        raise UserError(
            f"{where} has no box labels. Give COCO, YOLO, VOC, CVAT or CSV labels, or a vector layer, "
            "in the data's folder or as --labels."
        )
    if not any(len(image.boxes) for images in dataset.splits.values() for image in images):
        raise UserError(f"{where} looks like a {dataset.format.upper()} data set, but no image in it has a box.")
    if settings and dataset.format != "vector":
        dataset.splits = within_area(dataset.splits, settings.labelled_area)
    return dataset


def convert(source: Path, destination: Path, to: str, settings: LabelSettings | None = None) -> BoxDataset:
    dataset = read_boxes(source, settings)
    if any(image.area is not None for images in dataset.splits.values() for image in images):
        raise UserError(f"{to.upper()} has no place for a labelled area. Train on {source} as it is.")
    with new_folder(destination) as scratch:
        _WRITERS[to](dataset, scratch)
        mark_like(dataset.root, scratch)
        # A challenge's test images have no labels, and belong to the set all the same.
        for folder in subfolders(source) if source.is_dir() else []:
            if split_named(folder.name) == "test" and not dataset.splits.get("test"):
                copy_images(
                    ((path, path.relative_to(folder).as_posix()) for path in find_files(folder)), scratch / "test"
                )
    return dataset
