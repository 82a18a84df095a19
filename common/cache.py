"""What is kept between runs, under names that follow from its sources' content."""

import hashlib
import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from common.files import read_json, write_text

_LAYOUT_VERSION = 2
_CONTENTS = ".contents"
_UNUSED_SECONDS = 30 * 24 * 3600
_STAMP = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
T = TypeVar("T")


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("OVERFLIGHT_CACHE") or user_cache_path("overflight")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_folder(kind: str, key: str, write: Callable[[Path], object]) -> Path:
    """A folder that `write` fills once, however many runs ask for it at the same time."""
    folder = cache_folder(kind) / key
    scratch = folder.with_suffix(".unfinished")
    with FileLock(folder.with_suffix(".lock")):
        if not is_whole(folder):
            for entry in os.scandir(folder.parent):
                if entry.is_dir() and (
                    entry.name in (key, scratch.name) or time.time() - entry.stat().st_mtime > _UNUSED_SECONDS
                ):
                    shutil.rmtree(entry, ignore_errors=True)
            try:
                scratch.mkdir()
                write(scratch)
                names = [path.relative_to(scratch).as_posix() for path in scratch.rglob("*")]
                (scratch / _CONTENTS).write_text(json.dumps(names), encoding="utf-8")
                scratch.replace(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        os.utime(folder)
    return folder


def is_whole(folder: Path) -> bool:
    """Programs that clean caches remove single files."""
    return (folder / _CONTENTS).exists() and all((folder / name).exists() for name in read_json(folder / _CONTENTS))


def content_key(files: Iterable[Path], recipe: object) -> str:
    """A name that changes with any byte of the files, or with what is done to them."""
    return hashlib.sha256(repr((_LAYOUT_VERSION, recipe, files_digest(list(files)))).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()


def first_copies(paths: Sequence[Path]) -> list[int]:
    """For each file, the position of the first one with the same bytes. Only files of equal size are read."""
    sizes = [path.stat().st_size for path in paths]
    shared, digest = Counter(sizes), cache(file_digest)
    first: dict[object, int] = {}
    pairs = enumerate(zip(paths, sizes, strict=True))
    return [first.setdefault(digest(path) if shared[size] > 1 else index, index) for index, (path, size) in pairs]


def files_digest(paths: Sequence[Path]) -> str:
    """Of the files' content, which is read again only when the file system says that one of them has changed."""

    def read() -> str:
        return hashlib.sha256("".join(map(cache(file_digest), paths)).encode()).hexdigest()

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
