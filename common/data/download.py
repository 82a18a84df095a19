"""Downloading, verifying and unpacking data sets."""

import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import requests
from filelock import FileLock
from tqdm import tqdm

from common.cache import cache_folder
from common.config import Settings
from common.data.splits import unwrap
from common.errors import UserError, first_line
from common.files import new_folder

# Imagery is compressed already and masks shrink a few hundred times, so only a hostile archive passes both limits.
_MOST_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 1 << 30


@dataclass(frozen=True)
class Archive:
    url: str
    name: str
    md5: str | None = None
    needs_login: bool = False


class SetupSettings(Settings):
    """Fetch the task's data set, verify it and unpack it."""

    archive: list[Path] = []
    """Use archives that you fetched yourself."""
    out: Path | None = None
    """Where to unpack. By default, the folder under data/ that the task's config reads."""


def set_up(archives: Sequence[Archive], given: Sequence[Path], folder: Path) -> None:
    """Unpack the `given` files, or else the downloaded `archives`, into one new folder."""
    if folder.is_dir() and any(folder.iterdir()):
        print(f"{folder} is already there. Delete it to set it up again.")
        return
    files = list(given) or [_fetch(archive) for archive in archives]
    for file in given:
        if not file.is_file():
            raise UserError(f"There is no archive {file}.")
        known = archives if len(archives) == 1 else [archive for archive in archives if archive.name == file.name]
        if known and not _matches(file, known[0].md5):
            raise UserError(
                f"{file} does not have the checksum of {known[0].name}. Fetch it again; "
                "if it is a different set on purpose, unpack it yourself and pass the folder as --data."
            )
    with new_folder(folder) as scratch:
        for file in files:
            unpack(file, scratch)
    print(f"The data is in {unwrap(folder)}")


def _fetch(archive: Archive) -> Path:
    by_hand = f"Fetch {archive.url} in a browser, and pass the file with --archive."
    if archive.needs_login:
        raise UserError(f"This data set needs a login. {by_hand}")
    try:
        return download(archive.url, cache_folder("downloads") / archive.name, archive.md5)
    except requests.RequestException as error:
        raise UserError(f"The download failed ({first_line(error)}). Run this again to resume. {by_hand}") from error


def download(url: str, path: Path, md5: str | None = None) -> Path:
    """Fetch `url` unless `path` is there, going on from an earlier attempt's bytes."""
    partial = path.with_name(path.name + ".part")
    with FileLock(path.with_name(path.name + ".lock")):
        if path.exists():
            return path
        have = partial.stat().st_size if partial.exists() else 0
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        with requests.get(url, headers=headers, stream=True, timeout=30) as response:
            if not (have and response.status_code == requests.codes.range_not_satisfiable):
                response.raise_for_status()
                _receive(response, partial, have if response.status_code == requests.codes.partial else 0)
        if not _matches(partial, md5):
            partial.unlink()
            raise UserError(f"The download from {url} has the wrong checksum, and was deleted. Run this again.")
        return partial.replace(path)


def _receive(response: requests.Response, partial: Path, have: int) -> None:
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise requests.RequestException("the server sent a web page instead of the file")
    total = have + int(response.headers.get("Content-Length", 0))
    bar = tqdm(desc=partial.stem, total=total or None, initial=have, unit="B", unit_scale=True, disable=None)
    with bar, partial.open("ab" if have else "wb") as file:
        for chunk in response.iter_content(1 << 16):
            bar.update(file.write(chunk))


def _matches(path: Path, md5: str | None) -> bool:
    with path.open("rb") as file:
        return md5 is None or hashlib.file_digest(file, "md5").hexdigest() == md5


def unpack(path: Path, folder: Path) -> None:
    """Unpack a zip or tar file, refusing links, paths that leave the folder, and archive bombs."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                _check_members(path, [(member.filename, member.file_size) for member in zipped.infolist()])
                zipped.extractall(folder)
        else:
            with tarfile.open(path) as tar:
                _check_members(path, [(member.name, member.size) for member in tar])
                if any(not (member.isfile() or member.isdir()) for member in tar):
                    raise UserError(f"{path} holds links or devices, which no data set needs. It was not unpacked.")
                tar.extractall(folder, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged or is not a zip or tar archive. Delete it and fetch it again.") from error


def _check_members(path: Path, members: list[tuple[str, int]]) -> None:
    for name, _ in members:
        parts = PureWindowsPath(name)  # It splits at either kind of slash.
        if parts.anchor or ".." in parts.parts:
            raise UserError(f"{path} would write outside its folder ({name}). It was not unpacked.")
    size = sum(size for _, size in members)
    if size > max(_ALWAYS_ALLOWED_BYTES, _MOST_EXPANSION * path.stat().st_size):
        raise UserError(
            f"{path} would expand more than {_MOST_EXPANSION} times, to {size:,} bytes. It was not unpacked."
        )
