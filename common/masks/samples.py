"""Finding a data set's images and masks, and pairing them."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from common.data.splits import split_named
from common.errors import UserError, some
from common.files import find_files
from common.tiling import Rect

_MASK_WORDS = {"mask", "masks", "label", "labels", "groundtruth", "gt", "ann", "annotations"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "imagery", "sat"}
_STEM_ENDING = re.compile(r"_(?:(?P<mask>m|mask|labels?|gt)|image|img|sat)$", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    image: Path
    mask: Path
    name: str
    windows: tuple[tuple[str, Rect], ...] = ()
    """Named parts that stand in for the whole image; no pixel outside them is ever used."""
    scale: float = 1.0

    @property
    def identity(self) -> Hashable:
        return self.image.resolve(), self.windows

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.windows] or [self.name]


def find_samples(root: Path) -> dict[str, list[Sample]]:
    """Pair files whose paths differ only in words such as `images` and `masks`, or in endings such as `_m`."""
    if not root.is_dir():
        raise UserError(f"{root} is a file. Give the data set's folder.")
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
        raise UserError(f"{root} has no masks. Put them in a masks folder beside images, under their images' names.")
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
    stem = path.stem
    while _STEM_ENDING.search(stem):
        stem = _STEM_ENDING.sub("", stem)
    return stem


def _add(files: dict[str, Path], key: str, path: Path) -> None:
    if files.setdefault(key, path) != path:
        raise UserError(f"{files[key]} and {path} would pair with the same file. Rename or remove one of them.")


def _pair(images: dict[str, Path], masks: dict[str, Path]) -> list[Sample]:
    if lonely := [path for key, path in masks.items() if key not in images]:
        raise UserError(f"There is no image for the mask(s) {some(lonely, 3)}. Add the images, or remove the masks.")
    if lonely := [path for key, path in images.items() if key not in masks]:
        raise UserError(
            f"There is no mask for {some(lonely, 3)}. Add the masks, or move the images out of the data set."
        )
    return [Sample(path, masks[key], key + path.suffix) for key, path in images.items()]
