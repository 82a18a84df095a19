"""Finding, reading and safely writing files."""

import csv
import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from common.errors import UserError, first_line

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".vrt", ".bmp", ".webp", ".img"}
# COCO's own training labels have under half of this.
_MOST_TEXT_BYTES = 1 << 30
_MOST_YAML_BYTES, _MOST_YAML_VALUES = 4 << 20, 1_000_000


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def natural_order(path: Path) -> list[str]:
    """A sort key that puts `test_2` before `test_10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in path.parts]


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir() and not is_clutter(entry.name))


def find_files(folder: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Files at any depth, whatever the case of their extension, without what macOS and editors leave behind."""
    endings = tuple(suffixes)
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_clutter(name)]
        found += [Path(parent, name) for name in names if name.lower().endswith(endings) and not is_clutter(name)]
    return sorted(found, key=natural_order)


def read_text(path: Path, most_bytes: int = _MOST_TEXT_BYTES) -> str:
    if (size := path.stat().st_size) > most_bytes:
        raise UserError(
            f"{path} has {size >> 20:,} MiB, and {most_bytes >> 20:,} MiB is the most for such a file. Split it."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Mend it, or export it again.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path, _MOST_YAML_BYTES))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {first_line(error)}.") from error
    if not isinstance(content, dict | None):
        raise UserError(f'{path} must hold "key: value" lines.')
    # A few aliases can stand for more values than memory holds, or for themselves.
    values = [content]
    for value in values:
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > _MOST_YAML_VALUES:
            raise UserError(f"{path} expands to over {_MOST_YAML_VALUES:,} values. Remove its aliases.")
    return content or {}


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which takes `path`'s place only if the block finishes."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=path.parent))
    try:
        yield folder / path.name
        (folder / path.name).replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"There is no room on the disk for {path}. What was there is kept; free some space."
            ) from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def written_by_gdal(scratch: Path, result: Path) -> Iterator[None]:
    """GDAL does not always report that a write failed, so this checks that the disk had room to spare."""
    try:
        yield
        with scratch.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            for _ in range(2):  # The first may be cut short without an error.
                file.write(bytes(8192))
            file.truncate(size)
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(("rasterio", "pyogrio")):
            raise
        raise UserError(
            f"{result} could not be written ({first_line(error)}). What was there is kept; is the disk full?"
        ) from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a folder that must not replace anything."""
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise UserError(f"{path} already exists and is not empty. Choose another folder, or delete it.")
    with atomic(path) as scratch:
        scratch.mkdir()
        yield scratch
        if path.exists():
            path.rmdir()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which text that a spreadsheet would run as a formula stays text."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell, header))
        writer.writerows(map(cell, row) for row in rows)
