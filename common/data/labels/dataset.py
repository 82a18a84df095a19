"""Box labels, whatever format they came in."""

import re
import shutil
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from common.card import Category, distinct_colour
from common.data.imagery import open_raster, side_cars
from common.errors import UserError, some


@dataclass
class LabelledImage:
    path: Path
    name: str
    """Its path within its split, with forward slashes."""
    id: int
    size: tuple[int, int]
    """The width and height that the boxes refer to."""
    boxes: np.ndarray
    labels: np.ndarray
    """Positions in the data set's list of classes."""
    crowd: np.ndarray
    """COCO's crowds and VOC's difficult objects: finding or missing one does not count."""

    @property
    def identity(self) -> Path:
        return self.path.resolve()


@dataclass
class BoxDataset:
    root: Path
    classes: list[Category]
    splits: dict[str, list[LabelledImage]]
    format: str
    parents: list[Category] = field(default_factory=list)
    """Roboflow's parent categories, which have no boxes and are not classes."""


def categories(named: Iterable[tuple[int, str]]) -> list[Category]:
    return [Category(id=id, name=name, colour=distinct_colour(index)) for index, (id, name) in enumerate(named)]


def true_counts(images: Iterable[LabelledImage], class_count: int) -> np.ndarray:
    """`[images, classes]`: the boxes that count."""
    return np.array([np.bincount(image.labels[~image.crowd], minlength=class_count) for image in images])


def class_name(value: object) -> str:
    """macOS and Windows store an accented letter differently, and it must be one class on both."""
    return unicodedata.normalize("NFC", str(value).strip())


def image_id(value: object) -> int | str:
    """7, 7.0 and "7" are one id; one that is no number stays text."""
    return int(match[1]) if (match := re.fullmatch(r"(\d+)(\.0*)?", str(value))) else str(value)


def image_size(path: Path) -> tuple[int, int]:
    with open_raster(path) as dataset:
        return dataset.width, dataset.height


def refuse_missing_images(source: Path, names: list[str]) -> None:
    if names:
        raise UserError(
            f"{source} has labels for {len(names):,} image(s) that are not there: {some(names, 3)}. "
            "Add the images, or remove their labels."
        )


def refuse_bad_boxes(source: Path, boxes: np.ndarray) -> None:
    bad = ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)
    if bad.any():
        raise UserError(
            f"{source} has a box of negative or undefined size, with corners {boxes[bad][0].tolist()}. Mend it."
        )


def copy_image(source: Path, target: Path) -> None:
    """Copy an image with the side-car files that georeference it."""
    if target.exists():
        raise UserError(f"{source} has the same name as another image of the data set. Rename one of them.")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    for file in side_cars(source):
        shutil.copyfile(file, target.with_name(target.stem + file.name.removeprefix(source.stem)))
