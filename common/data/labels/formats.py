"""Reading box labels in any supported format, and converting between the formats."""

from pathlib import Path

from common.data.labels import coco, voc, yolo
from common.data.labels.dataset import BoxDataset, copy_image
from common.data.splits import mark_like, split_named
from common.errors import UserError
from common.files import find_files, new_folder, subfolders

_FORMATS = {"coco": coco, "yolo": yolo, "voc": voc}


def read_boxes(root: Path) -> BoxDataset:
    for module in _FORMATS.values():
        dataset: BoxDataset | None = module.read(root)
        if dataset is None:
            continue
        if not any(len(image.boxes) for images in dataset.splits.values() for image in images):
            raise UserError(f"{root} looks like a {dataset.format.upper()} data set, but no image in it has a box.")
        return dataset
    raise UserError(
        f"{root} has no box labels. It needs COCO's JSON files, YOLO's data.yaml or classes.txt, "
        "or VOC's Annotations and JPEGImages folders."
    )


def convert(source: Path, destination: Path, to: str) -> BoxDataset:
    dataset = read_boxes(source)
    with new_folder(destination) as scratch:
        _FORMATS[to].write(dataset, scratch)
        mark_like(dataset.root, scratch)
        # A challenge's test images have no labels, and belong to the set all the same.
        for folder in subfolders(dataset.root):
            if split_named(folder.name) == "test" and not dataset.splits.get("test"):
                for path in find_files(folder):
                    copy_image(path, scratch / "test" / path.relative_to(folder))
    return dataset
