"""CSV files, as spreadsheets and labelling tools save them."""

import csv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from common.errors import UserError
from common.files import read_text

FILE_COLUMNS = ("file", "filename", "file_name", "path", "image", "image_path", "image_name", "img_name", "chip")
CLASS_COLUMNS = ("class", "label", "class_name", "label_name", "class_id", "category", "target")
Row = tuple[int, dict[str, str]]
"""Its number, and its cells by what their columns mean."""


def read_cells(path: Path) -> list[tuple[int, list[str]]]:
    lines = read_text(path).splitlines(keepends=True)
    # Beside semicolons, commas are decimal points, and there are fewer of them than cells.
    delimiter = max(";\t,", key="".join(lines[:20]).count)
    rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
    return [(number, row) for number, row in enumerate(rows, 1) if any(row)]


def _plain(name: str) -> str:
    return name.lower().replace(" ", "_").replace("-", "_")


def read_rows(
    path: Path, meanings: Mapping[str, Sequence[str]], is_header: Callable[[set[str]], bool]
) -> list[Row] | None:
    """The rows below the first whose columns' meanings make a header; titles may stand above it. None without one."""
    cells = read_cells(path)
    for start, (_, row) in enumerate(cells[:20]):
        header = list(map(_plain, row))
        found = {
            meaning: next((name for name in map(_plain, names) if name in header), None)
            for meaning, names in meanings.items()
        }
        columns = {meaning: header.index(name) for meaning, name in found.items() if name}
        if is_header(set(columns)):
            for number, own in cells[start + 1 :]:
                if any(own[len(header) :]):
                    raise UserError(
                        f"{path}, row {number} has more cells than the header. Put quotes around values with commas."
                    )
            return [
                (number, {meaning: row[at] if at < len(row) else "" for meaning, at in columns.items()})
                for number, row in cells[start + 1 :]
            ]
    return None
