"""Faults in a data set. Training stops at the first; `overflight inspect` lists all, by the same checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from common.errors import UserError


class Fault(NamedTuple):
    file: Path
    kind: str
    message: str


_listings: list[list[Fault]] = []


@contextmanager
def listing_faults() -> Iterator[list[Fault]]:
    _listings.append([])
    try:
        yield _listings[-1]
    finally:
        _listings.pop()


def is_listing() -> bool:
    return bool(_listings)


def fault(file: Path, kind: str, message: str) -> None:
    """It returns only while faults are being listed, and the caller then goes on without the faulty part."""
    if not _listings:
        raise UserError(message)
    _listings[-1].append(Fault(file, kind, message))


@contextmanager
def checking(file: Path, kind: str) -> Iterator[None]:
    """A user's mistake within the block is a fault of this file."""
    try:
        yield
    except UserError as error:
        fault(file, kind, str(error))
