"""Finding, reading and safely writing files."""

import csv
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import yaml
from platformdirs import user_cache_path

from common.errors import UserError, first_line

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".jp2", ".vrt", ".bmp", ".webp", ".img"}
_STAMP = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
T = TypeVar("T")


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("OVERFLIGHT_CACHE") or user_cache_path("overflight")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remove_unused(cache: Path, days: int = 30) -> None:
    """Drop the entries of a cache that nothing has touched for a long time."""
    for entry in os.scandir(cache):
        if entry.is_dir() and time.time() - entry.stat().st_mtime > days * 24 * 3600:
            shutil.rmtree(entry, ignore_errors=True)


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


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()


def files_digest(paths: Sequence[Path]) -> str:
    """Of the files' content, which is read again only when the file system says that one of them has changed."""

    def read() -> str:
        return hashlib.sha256("".join(map(file_digest, paths)).encode()).hexdigest()

    stamps = [(str(path), *_STAMP(path.stat())) for path in paths]
    # A file can change again within one tick of a coarse clock.
    if not stamps or time.time_ns() - max(max(stamp[-2:]) for stamp in stamps) < 3e9:
        return read()
    return remembered("digests", hashlib.sha256(repr(stamps).encode()).hexdigest()[:32], read)


def remembered(kind: str, key: str, compute: Callable[[], T]) -> T:
    """A result that survives JSON, from the cache if it has one under this key."""
    path = cache_folder(kind) / f"{key}.json"
    if not path.exists():
        write_text(path, json.dumps(compute()))
    result: T = read_json(path)
    return result


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Mend it, or export it again.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {first_line(error)}.") from error
    if not isinstance(content, dict | None):
        raise UserError(f'{path} must hold "key: value" lines.')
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
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
