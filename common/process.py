"""Settings for a process that is a command's own. A program that imports Overflight keeps its own."""

import atexit
import gc
import os
from pathlib import Path

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def tune_process() -> None:
    # Walking torch's million objects while they are imported, and again at exit, takes over a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Huge pages for torch's tensors take up to a tenth off a CPU's training step.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # GeoPackages are written only under scratch names, so SQLite need not wait for the disk after each statement.
    os.environ.setdefault("OGR_SQLITE_SYNCHRONOUS", "OFF")
