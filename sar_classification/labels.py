"""Finding labelled chips: in class folders, or in a CSV file."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from common.card import Category
from common.data.labels.dataset import categories, class_name, ordered_classes, refuse_missing_images
from common.data.labels.finder import ImageFinder
from common.data.splits import split_named
from common.data.tables import CLASS_COLUMNS, FILE_COLUMNS, read_rows
from common.errors import UserError, some
from common.files import find_files, is_clutter, read_text, subfolders

MAVOC_CLASSES = (
    *("sedan", "SUV", "pickup truck", "van", "box truck", "motorcycle", "flatbed truck", "bus"),
    *("pickup truck with trailer", "flatbed truck with trailer"),
)


class Chip(NamedTuple):
    path: Path
    label: str


def read_splits(root: Path) -> dict[str, list[Chip]]:
    tables = (
        [root]
        if root.is_file()
        else [path for path in sorted(root.glob("*.[cC][sS][vV]")) if not is_clutter(path.name)]
    )
    splits = {} if root.is_file() else _from_folders(root)
    for table in tables if "train" not in splits else []:
        for split, chips in _from_table(table).items():
            splits.setdefault(split, []).extend(chips)
    if not splits and root.is_dir() and (chips := _class_folders(root)):
        splits = {"train": chips}
    if not splits:
        raise UserError(
            f'{root} has no labelled chips. Put them in a folder for each class, or list "file,class" in a CSV.'
        )
    return splits


def _from_folders(root: Path) -> dict[str, list[Chip]]:
    splits: dict[str, list[Chip]] = {}
    for folder in subfolders(root):
        # MAVOC's validation and test folders are flat, since they have no labels.
        if (split := split_named(folder.name)) and (chips := _class_folders(folder)):
            splits.setdefault(split, []).extend(chips)
    return splits


def _class_folders(folder: Path) -> list[Chip]:
    classes = subfolders(folder)
    if len(classes) == 1 and subfolders(classes[0]):  # One more level from unzipping.
        return _class_folders(classes[0])
    chips = [Chip(path, class_name(named.name)) for named in classes for path in find_files(named)]
    # MAVOC's second track puts an optical chip beside each SAR one.
    return [chip for chip in chips if not chip.path.name.startswith("EO_")]


def _from_table(table: Path) -> dict[str, list[Chip]]:
    meanings = {"file": FILE_COLUMNS, "class": CLASS_COLUMNS, "split": ("split",)}
    rows = read_rows(table, meanings, lambda found: {"file", "class"} <= found)
    if rows is None:
        raise UserError(f'{table} needs a header with the columns "file" and "class".')
    images = ImageFinder(table.parent)
    splits: dict[str, list[Chip]] = {}
    missing, seen = [], set()
    for number, cells in rows:
        if not cells["file"] or not cells["class"]:
            raise UserError(f"{table}, row {number} lacks its file or its class. Fill it in, or remove the row.")
        split = split_named(cells["split"]) if "split" in cells else split_named(table.stem) or "train"
        if split is None:
            raise UserError(f"{table}, row {number}: the split must be train, val or test.")
        named = table.parent / cells["file"]
        path = named if named.is_file() else images.find(cells["file"], table)
        if path is None:
            missing.append(cells["file"])
            continue
        if path in seen:
            raise UserError(f"{table}, row {number} lists {cells['file']} again. Keep one row for each chip.")
        seen.add(path)
        splits.setdefault(split, []).append(Chip(path, class_name(cells["class"])))
    refuse_missing_images(table, missing)
    return splits


def _by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in paths:
        found.setdefault(path.name, []).append(path)
    return found


def only_listed(chips: list[Chip], listing: Path, root: Path) -> list[Chip]:
    """A line is a chip's path from the data set's folder, or any ending of it that fits one chip."""
    source = listing if listing.exists() else root / listing
    by_name = _by_name(chip.path for chip in chips)
    wanted, unknown = set(), []
    for line in filter(
        None, (line.strip().replace("\\", "/").removeprefix("./") for line in read_text(source).splitlines())
    ):
        fitting = [
            path for path in by_name.get(Path(line).name, []) if f"/{path.absolute().as_posix()}".endswith(f"/{line}")
        ]
        wanted.update(fitting)
        unknown += [line] * (len(fitting) != 1)
    if unknown or not wanted:
        raise UserError(
            f"{source} must list training chips, one a line; these match none, or several: {some(unknown, 3)}."
        )
    return [chip for chip in chips if chip.path in wanted]


def classes_of(chips: list[Chip]) -> list[Category]:
    labels, ids = ordered_classes({chip.label for chip in chips})
    is_mavoc = labels == list("0123456789") and chips[0].path.name.startswith("SAR_")
    return categories(zip(ids, MAVOC_CLASSES if is_mavoc else labels, strict=True))
