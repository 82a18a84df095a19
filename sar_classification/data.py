"""A chip data set's splits, decoded, and the order in which training draws them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.card import Category
from common.data.hold_out import HeldOut
from common.data.splits import find_data, origin_of, pick_split, split_named
from common.data.store import Store
from common.errors import UserError, some
from sar_classification.chips import ChipReading, decode_chips, fit_reading
from sar_classification.config import TrainConfig
from sar_classification.duplicates import hold_out_scenes
from sar_classification.labels import MAVOC_CLASSES, Chip, classes_of, only_listed, read_splits


@dataclass
class ChipSet:
    store: Store
    indices: np.ndarray
    """The set's chips within the store."""
    labels: np.ndarray
    paths: list[Path]

    def where(self, kept: np.ndarray) -> "ChipSet":
        paths = [self.paths[index] for index in np.flatnonzero(kept)]
        return ChipSet(self.store, self.indices[kept], self.labels[kept], paths)


@dataclass
class ChipData:
    root: Path
    classes: list[Category]
    reading: ChipReading
    train: ChipSet
    val: ChipSet
    held_out: HeldOut | None


def load_data(config: TrainConfig) -> ChipData:
    root = find_data(config.data, "sar_classification")
    splits = read_splits(root)
    chips = pick_split(splits, "train", root)
    listed = only_listed(chips, config.train_list, root) if config.train_list else chips
    classes = classes_of(chips)
    if len(classes) < 2:
        raise UserError(f"{root} has only one class. Put each class's chips in a folder of its own.")
    reading = fit_reading([chip.path for chip in listed], config.chip_size, config.stretch)
    # The split comes before the list, so that evaluation, which has no list, finds the same one.
    train, val = _train_and_val(splits, root, classes, reading, config.val_fraction)
    if config.train_list:
        wanted = {chip.path for chip in listed}
        train = train.where(np.array([path in wanted for path in train.paths]))
    held = None if splits.get("val") else HeldOut(images=list(map(chip_name, val.paths)))
    return ChipData(root, classes, reading, train, val, held)


def chip_name(path: Path) -> str:
    return "/".join(path.parts[-2:])


def load_split(
    splits: dict[str, list[Chip]], name: str, root: Path, classes: list[Category], reading: ChipReading, fraction: float
) -> ChipSet:
    """The split to evaluate on, which is the one that training held out if the data has none."""
    if split_named(name) in ("train", "val") and not splits.get("val"):
        return _train_and_val(splits, root, classes, reading, fraction)[split_named(name) == "val"]
    return _decode(pick_split(splits, name, root), classes, reading)


def _train_and_val(
    splits: dict[str, list[Chip]], root: Path, classes: list[Category], reading: ChipReading, fraction: float
) -> tuple[ChipSet, ChipSet]:
    train = _decode(pick_split(splits, "train", root), classes, reading)
    if splits.get("val"):
        return train, _decode(splits["val"], classes, reading)
    first: dict[str, int] = {}
    origins = np.array([first.setdefault(origin_of(str(path)), index) for index, path in enumerate(train.paths)])
    held = hold_out_scenes(train.store, train.labels, origins, fraction)
    return train.where(~held), train.where(held)


def _decode(chips: list[Chip], classes: list[Category], reading: ChipReading) -> ChipSet:
    positions = {category.name: position for position, category in enumerate(classes)}
    if tuple(positions) == MAVOC_CLASSES:
        positions |= {str(category.id): category.id for category in classes}
    if unknown := [chip for chip in chips if chip.label not in positions]:
        raise UserError(
            f'{unknown[0].path} is of class "{unknown[0].label}", and training has only '
            f"{some(positions, 10)}. Rename or remove it."
        )
    paths, labels = [chip.path for chip in chips], np.array([positions[chip.label] for chip in chips])
    return ChipSet(decode_chips(paths, reading), np.arange(len(chips)), labels, paths)


def draws_of_classes(labels: np.ndarray, class_count: int, config: TrainConfig) -> np.ndarray:
    """How many chips of each class an epoch holds."""
    counts = np.bincount(labels, minlength=class_count)
    if config.sampling == "balanced":
        return np.where(counts > 0, min(-(-len(labels) // int(np.count_nonzero(counts))), config.class_limit), 0)
    return np.minimum(counts, config.class_limit) if config.sampling == "under" else counts


def draw_epoch(rng: np.random.Generator, labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Positions in `labels`. No chip is drawn again before all of its class have been."""
    parts = [np.resize(rng.permutation(np.flatnonzero(labels == label)), count) for label, count in enumerate(draws)]
    return rng.permutation(np.concatenate(parts))
