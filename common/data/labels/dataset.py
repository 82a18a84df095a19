"""Box labels, whatever format they came in."""

import hashlib
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from common.card import Category, distinct_colour
from common.data.faults import fault, is_listing
from common.data.headers import image_size
from common.data.imagery import listed_files, side_cars
from common.data.labels.finder import ImageFinder
from common.data.splits import split_named, unwrap
from common.errors import UserError, some
from common.files import IMAGE_SUFFIXES, find_files, is_clutter
from common.settings.data import LabelSettings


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
    area: Any = None
    """The shapely geometry of the part that counts, in the file's pixels; None for all of it."""
    divisible: bool = True
    label_files = ()

    @property
    def part(self) -> bytes | None:
        return None if self.area is None else self.area.wkb

    def label_digest(self) -> str:
        return hashlib.sha256(self.boxes.tobytes() + self.labels.tobytes() + self.crowd.tobytes()).hexdigest()

    def only(self, kept: np.ndarray) -> "LabelledImage":
        return (
            self
            if kept.all()
            else replace(self, boxes=self.boxes[kept], labels=self.labels[kept], crowd=self.crowd[kept])
        )


@dataclass
class BoxDataset:
    root: Path
    classes: list[Category]
    splits: dict[str, list[LabelledImage]]
    format: str
    parents: list[Category] = field(default_factory=list)
    """Roboflow's parent categories, which have no boxes and are not classes."""


class LabelSource:
    """Where a reader looks for labels, and for their images."""

    def __init__(self, data: Path, settings: LabelSettings) -> None:
        self.data, self.settings, self.images = data, settings, ImageFinder(data)
        for path in (path for path in settings.labels if not path.exists()):
            raise UserError(f"There is no file or folder {path}. Check --labels.")
        self.places = [unwrap(path) for path in settings.labels] or [data]
        if not settings.labels and data.is_file() and data.suffix.lower() in IMAGE_SUFFIXES:
            self.places = sorted(path for path in data.parent.iterdir() if path.stem == data.stem and path.is_file())
        self.root = data if data.is_dir() else data.parent

    def files(self, suffix: str) -> list[Path]:
        found = (find_files(place, [suffix]) if place.is_dir() else [place] for place in self.places)
        return [path for own in found for path in own if path.suffix.lower() == suffix and not is_clutter(path.name)]


class Builder:
    """Collects the images of a format that has no table of classes."""

    def __init__(self, root: Path, format: str) -> None:
        self._root, self._format = root, format
        self._names: dict[str, int] = {}
        self._added: dict[tuple[str, Path], Path] = {}
        self.splits: dict[str, list[LabelledImage]] = {}

    def add(
        self,
        source: Path,
        split: str,
        path: Path,
        name: str,
        size: tuple[int, int],
        boxes: np.ndarray,
        classes: Sequence[str],
        crowd: Sequence[bool],
    ) -> None:
        """`source` is the label file. A `size` with a 0 is read from the image."""
        refuse_bad_boxes(source, boxes)
        if (split, path) in self._added:
            raise UserError(
                f"{self._added[split, path]} and {source} both label {path}. Keep one, or choose with --labels."
            )
        self._added[split, path] = source
        labels = np.array([self._names.setdefault(class_name(text), len(self._names)) for text in classes], np.int64)
        first, _, rest = name.partition("/")
        name = rest if rest and split_named(first) == split else name
        images = self.splits.setdefault(split, [])
        size = size if all(size) else image_size(path)
        images.append(LabelledImage(path, name, len(images), size, boxes, labels, np.array(crowd, bool)))

    def dataset(self) -> BoxDataset:
        labels = [image.labels for images in self.splits.values() for image in images]
        counts = np.bincount(np.concatenate([np.empty(0, int), *labels]), minlength=len(self._names))
        usual = usual_spellings(dict(zip(self._names, counts.tolist(), strict=True)))
        ordered, ids = ordered_classes(set(usual.values()))
        positions = np.array([ordered.index(usual[name]) for name in self._names], np.int64)
        for image in (image for images in self.splits.values() for image in images):
            image.labels = positions[image.labels]
        return BoxDataset(self._root, categories(zip(ids, ordered, strict=True)), self.splits, self._format)


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Class names are often typed by hand, so those that differ only in case are one, spelt as most often."""
    usual = {name.casefold(): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: usual[name.casefold()] for name in counts}


def ordered_classes(names: Iterable[str]) -> tuple[list[str], list[int]]:
    """The names in order, and their ids. Names that are numbers keep them as ids."""
    ordered = sorted(names)
    if not all(name.isdecimal() for name in ordered) or len(set(map(int, ordered))) < len(ordered):
        return ordered, list(range(len(ordered)))
    return sorted(ordered, key=int), sorted(map(int, ordered))


def categories(named: Iterable[tuple[int, str]]) -> list[Category]:
    return [Category(id=id, name=name, colour=distinct_colour(index)) for index, (id, name) in enumerate(named)]


def true_counts(images: Iterable[LabelledImage], class_count: int) -> np.ndarray:
    """`[images, classes]`: the boxes that count."""
    return np.array([np.bincount(image.labels[~image.crowd], minlength=class_count) for image in images])


def class_name(value: object) -> str:
    """macOS and Windows store an accented letter differently, and it must be one class on both."""
    return unicodedata.normalize("NFC", str(value).replace("\0", "").strip())


def image_id(value: object) -> int | str:
    """7, 7.0 and "7" are one id; one that is no number stays text."""
    if isinstance(value, int):
        return value
    return int(match[1]) if (match := re.fullmatch(r"(\d+)(\.0*)?", str(value))) else str(value)


def refuse_missing_images(source: Path, names: list[str]) -> None:
    for group in [[name] for name in names] if is_listing() else [names] * bool(names):
        fault(
            source,
            "orphan label",
            f"{source} has labels for {len(group):,} image(s) that are not there, or whose name several files have: "
            f"{some(group, 3)}. Add the images, or remove their labels.",
        )


def refuse_bad_boxes(source: Path, boxes: np.ndarray) -> None:
    bad = ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)
    if bad.any():
        fault(
            source,
            "bad box",
            f"{source} has a box of negative or undefined size, with corners {boxes[bad][0].tolist()}. Mend it.",
        )
        boxes[bad] = 0


def copy_images(named: Iterable[tuple[Path, str]], folder: Path) -> None:
    """Copy images into a folder under these names, with the side-car files that georeference them."""
    listing, copies = listed_files(), {}
    for source, name in named:
        if (target := folder / name) in copies:
            raise UserError(f"{source} has the same name as another image of the data set. Rename one of them.")
        copies[target] = source
        for file in side_cars(source, listing):
            copies[target.with_name(target.stem + file.name.removeprefix(source.stem))] = file
    for parent in {target.parent for target in copies}:
        parent.mkdir(parents=True, exist_ok=True)
    for target, source in copies.items():
        shutil.copyfile(source, target)


def names_of(images: Iterable[LabelledImage]) -> list[tuple[Path, str]]:
    return [(image.path, image.name) for image in images]


def label_files(images: Sequence[LabelledImage], folder: Path, suffix: str) -> list[Path]:
    """A path for each image's label file, in folders that exist."""
    stems = [image.name.rpartition(".")[0] for image in images]
    for stem, _ in (pair for pair in Counter(stems).items() if pair[1] > 1):
        raise UserError(f'Several images are named "{stem}", and would share a label file. Rename all but one.')
    for parent in {stem.rpartition("/")[0] for stem in stems}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    return [folder / (stem + suffix) for stem in stems]
