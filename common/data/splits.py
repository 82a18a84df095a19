"""Finding a data set, naming its splits, and splitting off a validation set."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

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

T = TypeVar("T")


def split_named(name: str) -> str | None:
    """The split that a name such as `valid` or `instances_train2017` stands for."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS), None)


def find_data(data: str, task: str) -> Path:
    """The path that `--data` stands for, through any wrapper folders that unzipping added."""
    if match := re.fullmatch(r"generated:([1-9]\d*)", data):
        from common.data.generated import generated_set

        return generated_set(task, int(match[1]))
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(
            f"There is no data set at {path}. Fetch it with `bash {task}/setup.sh`, give yours with --data, "
            f"or train on generated scenes with --config configs/demo/{task}.yaml."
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


def pick_split(splits: Mapping[str, list[T]], name: str, root: Path) -> list[T]:
    found = splits.get(_SPLITS.get(name.lower(), name))
    if not found:
        present = ", ".join(split for split, items in splits.items() if items) or "none"
        raise UserError(f'{root} has no labelled "{name}" split. It has: {present}.')
    return found


def train_and_val(
    splits: Mapping[str, list[T]], root: Path, fraction: float, source: Callable[[T], str]
) -> tuple[list[T], list[T]]:
    """The given splits, or a split by file that depends only on the names, so that every run has the same one."""
    train = pick_split(splits, "train", root)
    if splits.get("val"):
        return train, splits["val"]
    return hold_out(train, root, fraction, source)


def scored_split(
    splits: Mapping[str, list[T]], name: str, root: Path, fraction: float, source: Callable[[T], str]
) -> list[T]:
    """The split to evaluate on, which is the one that training held out if the data has none."""
    if (split := _SPLITS.get(name.lower())) in ("train", "val") and splits.get("train"):
        return train_and_val(splits, root, fraction, source)[split == "val"]
    return pick_split(splits, name, root)


def hold_out(items: Sequence[T], root: Path, fraction: float, source: Callable[[T], str]) -> tuple[list[T], list[T]]:
    # Augmented copies, ours (`a.aug3.png`) and Roboflow's (`a.rf.HASH.jpg`), stay with their original.
    origins = [re.split(r"\.aug\d+\.|\.rf\.|\.\w+$", source(item))[0] for item in items]
    names = sorted(set(origins), key=lambda name: hashlib.sha256(name.encode()).digest())
    if len(names) < 2:
        raise UserError(f"{root} has one image and no validation split. Add a val folder, or more images.")
    held = set(names[: min(max(round(len(names) * fraction), 1), len(names) - 1)])
    val = [item for item, origin in zip(items, origins, strict=True) if origin in held]
    print(f"{root} has no validation split, so {len(val)} of its {len(items)} images are held out.")
    return [item for item, origin in zip(items, origins, strict=True) if origin not in held], val
