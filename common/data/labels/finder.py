"""Finding the image that a label file names."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from common.files import IMAGE_SUFFIXES, find_files


def _parts(name: str) -> list[str]:
    """Without the extension, and with what Windows and macOS make no difference between."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").casefold().split("/")
    stem, dot, ending = parts[-1].rpartition(".")
    return [*parts[:-1], stem if dot + ending in IMAGE_SUFFIXES else parts[-1]]


class ImageFinder:
    """A tool records the path that an image had on its own machine, so the longest shared ending decides."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.folder = root if root.is_dir() else root.parent

    @cached_property
    def paths(self) -> list[Path]:
        return (
            [self._root]
            if self._root.suffix.lower() in IMAGE_SUFFIXES and self._root.is_file()
            else find_files(self.folder)
        )

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, list[str]]]]:
        found = defaultdict(list)
        for path in self.paths:
            parts = _parts(str(path.absolute()))
            found[parts[-1]].append((path, parts))
        return found

    def find(self, name: str, near: Path) -> Path | None:
        """None if no image fits, or several fit equally. Among equals, the nearest to the label file `near` wins."""
        wanted = _parts(name)
        options = self._by_stem.get(wanted[-1], [])
        if len(options) < 2:
            return options[0][0] if options else None
        home = _parts(str(near.absolute()))

        def fit(option: tuple[Path, list[str]]) -> tuple[bool, int, int, int, bool]:
            path, parts = option
            same_kind = name.casefold().endswith(path.suffix.casefold())
            ending = _shared(parts[::-1], wanted[::-1])
            return same_kind, ending, _shared(parts, home), len(set(parts) & set(home)), name.endswith(path.name)

        best, second = sorted(options, key=fit, reverse=True)[:2]
        return best[0] if fit(best) > fit(second) else None


def _shared(first: list[str], second: list[str]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))
