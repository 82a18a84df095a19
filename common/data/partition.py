"""What is trained on and what is scored, with nothing in both."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic

import numpy as np
import shapely
from pydantic import ValidationError

from common.cache import content_key, first_copies, remembered
from common.data.ground import covered_parts, may_be_placed, place
from common.data.headers import read_grid
from common.data.hold_out import SPLIT_FILE, Census, HeldOut, T, area_of, hold_out
from common.data.imagery import listed_files, with_companions
from common.data.splits import Labelled, pick_split, split_named
from common.errors import UserError
from common.files import read_json


@dataclass
class Partition(Generic[T]):
    train: list[T]
    val: list[T]
    held_out: HeldOut | None
    """Unless the data has a validation split of its own."""


def partition(
    splits: Mapping[str, list[T]], census: Census[T], root: Path, fraction: float, model: str | Path | None = None
) -> Partition[T]:
    """A split that is saved beside `model` is kept if the data has its images, since the model has seen the others."""
    train = _apart(pick_split(splits, "train", root), [*splits.get("val", []), *splits.get("test", [])], root)
    if splits.get("val"):
        return Partition(train, splits["val"], None)
    train = _named_apart(train)
    held = _saved_split(Path(model).expanduser().parent / SPLIT_FILE) if model and Path(model).suffix else HeldOut()
    names = {*held.images, *held.blocks}
    own, val = held.apply(train) if names and names <= {item.name for item in train} else (train, [])
    if not val:
        key = _key(train, ("split", fraction, [item.name for item in train], getattr(census, "args", None)))
        fresh = remembered("splits", key, lambda: hold_out(train, census, root, fraction).model_dump(mode="json"))
        held = HeldOut.model_validate(fresh)
        own, val = held.apply(train)
    if not own:
        raise UserError(f"The images of {root} all show the same ground, so none can be held out. Add a val folder.")
    blocks = sum(map(len, held.blocks.values()))
    parts = [f"{len(held.images):,} of its {len(train):,} images"] * bool(held.images)
    parts += [f"{blocks:,} block(s) of ground"] * bool(blocks)
    buffer = ", with a buffer that is not trained on" * bool(held.withheld)
    print(f"{root} has no validation split, so {' and '.join(parts)} are held out{buffer}.")
    return Partition(own, val, held)


def scored_split(
    splits: Mapping[str, list[T]], name: str, census: Census[T], root: Path, fraction: float, model: Path
) -> list[T]:
    """The split to evaluate on, which is the one that the model's run held out if the data has none."""
    split = split_named(name)
    if split not in ("train", "val") or not splits.get("train") or (split == "val" and splits.get("val")):
        return pick_split(splits, name, root)
    if not splits.get("val"):
        print("This is the split that training makes of such data; --split all scores every image.")
    parts = partition(splits, census, root, fraction, model)
    return parts.val if split == "val" else parts.train


def _named_apart(items: list[T]) -> list[T]:
    """A split goes by name, and two folders may each have an ortho.tif."""
    counts = Counter(item.name for item in items)
    if len(counts) == len(items):
        return items
    top = os.path.commonpath([item.path.absolute().parent for item in items])
    return [
        replace(item, name=item.path.absolute().relative_to(top).as_posix()) if counts[item.name] > 1 else item  # type: ignore[type-var]
        for item in items
    ]


def _saved_split(path: Path) -> HeldOut:
    try:
        return HeldOut.model_validate(read_json(path)) if path.is_file() else HeldOut()
    except ValidationError as error:
        raise UserError(f"{path} is not as training wrote it. Restore or remove it.") from error


def leaks(train: Sequence[Labelled], scored: Sequence[Labelled]) -> tuple[dict[int, int], dict[int, shapely.Geometry]]:
    """By position: the scored image that a training image is a copy of, and the ground that it shares with any."""
    firsts = first_copies([item.path for item in (*scored, *train)])
    known = {(first, item.part): at for at, (first, item) in enumerate(zip(firsts, scored, strict=False))}
    keys = enumerate(zip(firsts[len(scored) :], (item.part for item in train), strict=True))
    copies = {index: known[key] for index, key in keys if key in known}

    listing = listed_files()
    others = [item for item in scored if item.divisible and may_be_placed(item.path, listing)]
    own = [
        at
        for at, item in enumerate(train)
        if others and at not in copies and item.divisible and may_be_placed(item.path, listing)
    ]
    placements = place([read_grid(item.path) for item in (*(train[at] for at in own), *others)] if own else [])
    shapes = [(at, area_of(item)) for at, item in zip(placements[len(own) :], others, strict=False)]
    covered = {own[index]: part for index, part in covered_parts(placements[: len(own)], shapes, 0).items()}
    return copies, {at: part for at, part in covered.items() if not (part & area_of(train[at])).buffer(-0.5).is_empty}


def _apart(train: list[T], scored: list[T], root: Path) -> list[T]:
    """The training images without those that are scored, and without the ground that those show."""
    if not scored:
        return train

    def find() -> tuple[list[int], list[tuple[int, str]]]:
        copies, covered = leaks(train, scored)
        return list(copies), [(index, shapely.to_wkt(part, 2)) for index, part in covered.items()]

    copies, covered = remembered("splits", _key([*train, *scored], ("leaks", len(train)), labels=False), find)
    kept = np.delete(np.arange(len(train)), copies).tolist()
    withheld = dict(covered)
    own = [
        part
        for index in kept
        for part in (
            HeldOut(withheld={train[index].name: withheld[index]}).apply([train[index]])[0]
            if index in withheld
            else [train[index]]
        )
    ]
    if not own:
        print(f"All training images of {root} are, or lie where, validation or test images do, so scores may flatter.")
        return train
    if copies:
        print(f"Left {len(copies):,} image(s) out of training, since they are validation or test images too.")
    if covered:
        print(f"Left out of training the ground that {len(covered):,} image(s) share with validation or test images.")
    return own


def _key(items: Sequence[Labelled], recipe: object, labels: bool = True) -> str:
    facts = [(item.part, item.divisible, item.label_digest() if labels else None) for item in items]
    files = [path for item in items for path in (item.path, *(item.label_files if labels else ()))]
    return content_key(with_companions(files), (recipe, facts))
