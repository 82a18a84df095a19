"""Mistakes that the user can mend, and how a command reports them."""

import functools
import importlib
import io
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from types import ModuleType
from typing import Protocol

from common.process import tune_process


class UserError(Exception):
    """Its message names the file, the cause and the fix."""


class Command(Protocol):
    def __call__(self, argv: Sequence[str] | None = None) -> None: ...


def command(main: Callable[[Sequence[str] | None], None]) -> Command:
    """Wrap a script's `main`, so that a user's mistake is one message and exit code 2."""

    @functools.wraps(main)
    def wrapped(argv: Sequence[str] | None = None) -> None:
        if argv is None:
            tune_process()
        if threading.current_thread() is threading.main_thread():
            # Unwinding, unlike the default action, removes half-written files.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if isinstance(sys.stdout, io.TextIOWrapper):  # Windows' pipes cannot show every class name.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            main(argv)
        except (UserError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        except MemoryError:
            print("error: This machine ran out of memory. Lower --batch-size, or --tile-size.", file=sys.stderr)
            raise SystemExit(2) from None
        except KeyboardInterrupt:
            print("\ninterrupted", file=sys.stderr)
            raise SystemExit(130) from None

    return wrapped


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def refuse_unknown_classes(setting: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, known) or f" The classes are {some(known, 10)}."
            raise UserError(f'"{setting}" names "{name}", which is not a class.{hint}')


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        from importlib import metadata

        listed = (need.partition(";") for need in metadata.requires("overflight") or [])
        needs = " ".join(f'"{need.strip()}"' for need, _, marker in listed if extra in marker)
        raise UserError(f'{module} is not installed. It comes with the extra "{extra}": pip install {needs}') from error
