"""Finding labelled chips: in class folders, or in a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from common.card import Category
from common.data.labels.dataset import categories, class_name, refuse_missing_images
from common.data.splits import split_named
from common.errors import UserError, some
from common.files import find_files, is_clutter, read_text, subfolders

MAVOC_CLASSES = (
    *("sedan", "SUV", "pickup truck", "van", "box truck", "motorcycle", "flatbed truck", "bus"),
    *("pickup truck with trailer", "flatbed truck with trailer"),
)
_FILE_COLUMNS = ("file", "filename", "file_name", "path", "image", "image_path", "image_name", "chip")
_CLASS_COLUMNS = ("class", "label", "class_name", "class_id", "category", "target")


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
    lines = read_text(table).splitlines(keepends=True)
    delimiter = max(",;\t", key="".join(lines[:20]).count)
    rows = [
        (number, row) for number, row in enumerate(csv.reader(lines, delimiter=delimiter), 1) if "".join(row).strip()
    ]
    for start, (_, row) in enumerate(rows):  # noqa: B007  Titles may stand above the header.
        header = [cell.strip().lower().replace(" ", "_") for cell in row]
        file, label = (
            next((header.index(n) for n in names if n in header), None) for names in (_FILE_COLUMNS, _CLASS_COLUMNS)
        )
        if file is not None and label is not None:
            break
    else:
        raise UserError(f'{table} needs a header with the columns "file" and "class".')
    by_name: dict[str, list[Path]] = {}
    splits: dict[str, list[Chip]] = {}
    missing, seen = [], set()
    for number, row in rows[start + 1 :]:
        cells = [cell.strip() for cell in row] + [""] * len(header)
        if not cells[file] or not cells[label]:
            raise UserError(f"{table}, row {number} lacks its file or its class. Fill it in, or remove the row.")
        split = split_named(cells[header.index("split")]) if "split" in header else split_named(table.stem) or "train"
        if split is None:
            raise UserError(f"{table}, row {number}: the split must be train, val or test.")
        path = table.parent / cells[file].replace("\\", "/")
        if not path.is_file():
            by_name = by_name or _by_name(find_files(table.parent))
            if len(by_name.get(path.name, [])) != 1:
                missing.append(cells[file])
                continue
            path = by_name[path.name][0]
        if path in seen:
            raise UserError(f"{table}, row {number} lists {cells[file]} again. Keep one row for each chip.")
        seen.add(path)
        splits.setdefault(split, []).append(Chip(path, class_name(cells[label])))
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
    """Labels that are numbers keep them as ids."""
    labels = sorted({chip.label for chip in chips})
    if not all(label.isdecimal() for label in labels) or len(set(map(int, labels))) < len(labels):
        return categories(enumerate(labels))
    labels.sort(key=int)
    is_mavoc = labels == list("0123456789") and chips[0].path.name.startswith("SAR_")
    return categories(zip(map(int, labels), MAVOC_CLASSES if is_mavoc else labels, strict=True))
