"""Finding a data set, naming its splits, and splitting off a validation set."""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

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


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> Hashable:
        """Equal for the same pixels."""


T = TypeVar("T", bound=Named)
Anything = TypeVar("Anything")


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


def mark_like(source: Path, copy: Path) -> None:
    """A copy of generated data is generated too, and its scores must say so."""
    if is_generated(source):
        (copy / GENERATED_MARKER).touch()


def pick_split(splits: Mapping[str, list[Anything]], name: str, root: Path) -> list[Anything]:
    if name == "all":
        return [item for items in splits.values() for item in items]
    found = splits.get(_SPLITS.get(name.lower(), name))
    if not found:
        present = ", ".join(split for split, items in splits.items() if items) or "none"
        raise UserError(f'{root} has no labelled "{name}" split. It has: {present}.')
    return found


def train_and_val(splits: Mapping[str, list[T]], root: Path, fraction: float) -> tuple[list[T], list[T]]:
    """The given splits without the images that they share, or else a split by file that every run repeats."""
    train = pick_split(splits, "train", root)
    scored = {item.identity for name in ("val", "test") for item in splits.get(name, [])}
    own = [item for item in train if item.identity not in scored]
    if not own:
        print(f"Every training image of {root} is also a validation or test image, so scores show only memorising.")
    elif len(own) < len(train):
        print(f"Left {len(train) - len(own):,} image(s) out of training, since they are validation or test images too.")
    return (own or train, splits["val"]) if splits.get("val") else hold_out(own or train, root, fraction)


def merge_val(splits: Mapping[str, list[T]]) -> dict[str, list[T]]:
    return {**splits, "train": splits.get("train", []) + splits.get("val", []), "val": []}


def scored_split(splits: Mapping[str, list[T]], name: str, root: Path, fraction: float) -> list[T]:
    """The split to evaluate on, which is the one that training held out if the data has none."""
    if (split := _SPLITS.get(name.lower())) in ("train", "val") and splits.get("train"):
        if not splits.get("val"):
            print("This is the split that training makes of such data; --split all scores every image.")
        return train_and_val(splits, root, fraction)[split == "val"]
    return pick_split(splits, name, root)


def origin_of(name: str) -> str:
    """What an image shares with its augmented copies, ours (`a.aug3.png`) and Roboflow's (`a.rf.HASH.jpg`)."""
    return re.split(r"\.(?:aug|painted)\d+\.|\.rf\.|\.\w+$", name)[0]


def is_copy(name: str) -> bool:
    return bool(re.search(r"\.aug\d+\.", name))


def hold_out(items: Sequence[T], root: Path, fraction: float) -> tuple[list[T], list[T]]:
    # File names alone where they tell the images apart, so that the split survives another layout or format.
    origins = [origin_of(item.name.rpartition("/")[2]) for item in items]
    with_folders = [origin_of(item.name) for item in items]
    origins = origins if len(set(origins)) == len(set(with_folders)) else with_folders
    names = sorted(set(origins), key=lambda name: hashlib.sha256(name.encode()).digest())
    if len(names) < 2:
        raise UserError(f"{root} has one image and no validation split. Add a val folder, or more images.")
    held = set(names[: min(max(round(len(names) * fraction), 1), len(names) - 1)])
    val = [item for item, origin in zip(items, origins, strict=True) if origin in held]
    print(f"{root} has no validation split, so {len(val)} of its {len(items)} images are held out.")
    return [item for item, origin in zip(items, origins, strict=True) if origin not in held], val
