"""Finding a data set's images and masks, and pairing them."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from common.data.faults import fault, is_listing
from common.data.splits import split_named
from common.errors import UserError, some
from common.files import find_files
from common.tiling import Rect

CLASS_NAMES = "class_names.txt"
"""Beside a data set's masks, the names of their values from 0, one a line."""
_MASK_WORDS = {"mask", "masks", "label", "labels", "groundtruth", "gt", "ann", "annotations"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "imagery", "sat"}
_STEM_ENDING = re.compile(r"_(?:(?P<mask>m|mask|labels?|gt)|image|img|sat)$", re.IGNORECASE)


class NoMasks(UserError):
    pass


@dataclass(frozen=True, eq=False)
class Drawing:
    """A mask as polygons in its image's pixels. Later ones lie on top."""

    shapes: np.ndarray
    classes: np.ndarray

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(shapely.to_wkb(self.shapes)) + repr(self.classes.tolist()).encode()).hexdigest()


@dataclass(frozen=True)
class Sample:
    path: Path
    mask: Path | Drawing
    name: str
    windows: tuple[tuple[str, Rect], ...] = ()
    """Named parts that stand in for the whole image; no pixel outside them is ever used."""
    scale: float = 1.0
    area: Any = None
    """The shapely geometry of the part that counts; None for all of it."""

    @property
    def part(self) -> Hashable:
        return self.windows, None if self.area is None else self.area.wkb

    @property
    def divisible(self) -> bool:
        return not self.windows

    @property
    def label_files(self) -> list[Path]:
        return [self.mask] if isinstance(self.mask, Path) else []

    def label_digest(self) -> str:
        return self.mask.digest if isinstance(self.mask, Drawing) else ""

    @property
    def focus(self) -> tuple[float, float] | None:
        """A labelled point, if not all of the image is labelled."""
        shapes = [*(self.mask.shapes[-1:] if isinstance(self.mask, Drawing) else []), self.area]
        return None if shapes[0] is None else shapes[0].representative_point().coords[0]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.windows] or [self.name]


def find_samples(root: Path) -> dict[str, list[Sample]]:
    """Pair files whose paths differ only in words such as `images` and `masks`, or in endings such as `_m`."""
    if not root.is_dir():
        raise NoMasks(
            f"{root} has no labels beside it. Give its vector layer as --labels, or a folder of images and masks."
        )
    files: dict[str | None, tuple[dict[str, Path], dict[str, Path]]] = defaultdict(lambda: ({}, {}))
    for path in find_files(root):
        *folders, _ = path.relative_to(root).parts
        words = [re.split(r"[\W_]+", folder.lower()) for folder in folders]
        ending = _STEM_ENDING.search(path.stem)
        in_masks, in_images = (any(kind.intersection(part) for part in words) for kind in (_MASK_WORDS, _IMAGE_WORDS))
        is_mask = in_masks or bool(ending and ending["mask"] and not (in_images and _has_mask_folder(path, root)))
        kept = [
            "_".join(word for word in part if word not in _MASK_WORDS | _IMAGE_WORDS)
            if (_MASK_WORDS | _IMAGE_WORDS).intersection(part)
            else folder
            for folder, part in zip(folders, words, strict=True)
        ]
        _add(
            files[next(filter(None, map(split_named, folders)), None)][is_mask],
            "/".join([*filter(None, kept), _bare(path)]),
            path,
        )
    if "train" not in files and None in files:
        files["train"] = files[None]
    # Test images often come without masks.
    splits = {
        split: _pair(*pair) for split, pair in files.items() if split and (pair[1] or (split == "val" and pair[0]))
    }
    if not splits:
        raise NoMasks(
            f"{root} has no masks. Put them in a masks folder beside images, under their images' names, "
            "or give a vector layer as --labels."
        )
    return splits


def pair_folders(images: Path, masks: Path) -> list[Sample]:
    found: tuple[dict[str, Path], dict[str, Path]] = ({}, {})
    for folder, files in zip((images, masks), found, strict=True):
        for path in find_files(folder):
            _add(files, (path.relative_to(folder).parent / _bare(path)).as_posix(), path)
        if not files:
            raise UserError(f"{folder} is not a folder with images in it.")
    return _pair(*found)


def _has_mask_folder(path: Path, root: Path) -> bool:
    """Whether an `images` folder has masks beside it, so that `_m` is just how its images are named, as in NAIP."""
    return any((root / parent / name).is_dir() for parent in path.relative_to(root).parents for name in _MASK_WORDS)


def _bare(path: Path) -> str:
    stem = unicodedata.normalize("NFC", path.stem)
    while _STEM_ENDING.search(stem):
        stem = _STEM_ENDING.sub("", stem)
    return stem


def _add(files: dict[str, Path], key: str, path: Path) -> None:
    if files.setdefault(key, path) != path:
        raise UserError(f"{files[key]} and {path} would pair with the same file. Rename or remove one of them.")


def _pair(images: dict[str, Path], masks: dict[str, Path]) -> list[Sample]:
    for own, others, message in (
        (masks, images, "There is no image for the mask(s) {}. Add the images, or remove the masks."),
        (images, masks, "There is no mask for {}. Add the masks, or move the images out of the data set."),
    ):
        lonely = [path for key, path in own.items() if key not in others]
        for group in [[path] for path in lonely] if is_listing() else [lonely] * bool(lonely):
            fault(group[0], "orphan label" if own is masks else "no label", message.format(some(group, 3)))
    return [Sample(path, masks[key], key + path.suffix) for key, path in images.items() if key in masks]


def mask_files(samples: Iterable[Sample]) -> list[Path]:
    return [path for sample in samples for path in sample.label_files]
