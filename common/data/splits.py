"""Finding a data set, naming its splits, and splitting off a validation set."""

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from common.errors import UserError
from common.files import is_clutter

GENERATED_MARKER = "GENERATED.txt"
_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_PLAIN = {*_SPLITS, "image", "images", "img", "imgs", "set", "data", "split", "tiles", "rasters"}


class Labelled(Protocol):
    """An image with its labels."""

    @property
    def path(self) -> Path: ...

    @property
    def name(self) -> str: ...

    @property
    def area(self) -> Any:
        """The shapely geometry, in its pixels, of the part that counts; None for all of it."""

    @property
    def part(self) -> Hashable:
        """Equal for the same part of a file."""

    @property
    def divisible(self) -> bool:
        """It may be cut into blocks."""

    @property
    def label_files(self) -> Sequence[Path]: ...

    def label_digest(self) -> str:
        """Of the labels that `label_files` do not hold."""


T = TypeVar("T")


def split_named(name: str) -> str | None:
    """The split that a name such as `valid` or `instances_train2017` stands for."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS), None)


def split_of(name: str, otherwise: str = "train") -> str:
    """The split that a file's folders put it in. `val2017` and `val_images` name one, and `Val Gardena` does not."""
    folders = (re.findall("[a-z]+", folder) for folder in name.lower().split("/")[:-1])
    return next(
        (_SPLITS[word] for words in folders for word in words if word in _SPLITS and {*words} <= _PLAIN), otherwise
    )


def find_data(data: str, task: str) -> Path:
    """The path that `--data` stands for, through any wrapper folders that unzipping added."""
    if match := re.fullmatch(r"generated:([1-9]\d*)", data):
        from common.data.generated import generated_set

        return generated_set(task, int(match[1]))
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(
            f"There is no data set at {path}. Fetch it with `bash {task}/setup.sh` (or `overflight {task} setup`), "
            f"give yours with --data, or train on generated scenes with --config configs/demo/{task}.yaml."
        )
    return unwrap(path)


def unwrap(path: Path) -> Path:
    while path.is_dir():
        entries = [entry for entry in path.iterdir() if not is_clutter(entry.name)]
        if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in _SPLITS:
            break
        path = entries[0]
    return path


def is_generated(root: Path) -> bool:
    return (root / GENERATED_MARKER).exists()


def mark_like(source: Path, copy: Path) -> None:
    """A copy of generated data is generated too, and its scores must say so."""
    if is_generated(source):
        (copy / GENERATED_MARKER).touch()


def pick_split(splits: Mapping[str, list[T]], name: str, root: Path) -> list[T]:
    if name == "all":
        return [item for items in splits.values() for item in items]
    found = splits.get(_SPLITS.get(name.lower(), name))
    if not found:
        present = ", ".join(split for split, items in splits.items() if items) or "none"
        raise UserError(f'{root} has no labelled "{name}" split. It has: {present}.')
    return found


def merge_val(splits: Mapping[str, list[T]]) -> dict[str, list[T]]:
    return {**splits, "train": splits.get("train", []) + splits.get("val", []), "val": []}


def copy_ending(number: int) -> str:
    """What the stem of an augmented copy ends in; the original is number 0."""
    return f".aug{number}" if number else ""


def origin_of(name: str) -> str:
    """What an image shares with its augmented copies, ours (`a.aug3.png`) and Roboflow's (`a.rf.HASH.jpg`)."""
    return re.split(r"\.(?:aug|painted)\d+\.|\.rf\.|\.\w+$", name)[0]


def is_copy(name: str) -> bool:
    return bool(re.search(r"\.aug\d+\.", name))
