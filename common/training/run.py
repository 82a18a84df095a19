"""A run's folder: claiming it, resuming it and saving into it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from common import team
from common.checkpoint import Checkpoint, load_checkpoint
from common.data.hold_out import SPLIT_FILE, HeldOut
from common.errors import UserError
from common.files import write_csv, write_text
from common.settings.training import AUTO, TrainSettings

# These say how long and where a run goes on, not what it learns from.
_FREE_ON_RESUME = {
    *("out", "resume", "data", "epochs", "max_minutes", "patience", "validate_every"),
    *("device", "precision", "cuda_graph", "compile"),
}


def checkpoint_to_resume(folder: Path, settings: TrainSettings) -> Checkpoint | None:
    """The state to go on from, if any. It refuses to overwrite a run, or to resume one with other settings."""
    if not settings.resume:
        if any(any(folder.glob(name)) for name in ("best.pt", "last.pt", "metrics.json", "*/last.pt")):
            raise UserError(f"{folder} already holds a run. Continue it with --resume, or choose another --out.")
        return None
    if not (folder / "last.pt").exists():
        if (folder / "results.csv").exists():
            raise UserError(
                f"{folder} has no last.pt to go on from. Start a new run with --weights {folder / 'best.pt'}."
            )
        return None  # It was stopped in its first epoch.
    checkpoint = load_checkpoint(folder / "last.pt")
    if checkpoint.training is None:
        raise UserError(f"{folder / 'last.pt'} has no training state. Start a new run from it with --weights.")
    before, now = checkpoint.training["settings"], settings.model_dump(mode="json")
    now["batch_size"] = before["batch_size"] if settings.batch_size == AUTO else settings.batch_size
    changes = [
        f"{key} was {before[key]} and is {now[key]}"
        for key in now
        if key in before and key not in _FREE_ON_RESUME and before[key] != now[key]
    ]
    if changes:
        raise UserError(f"{folder} cannot resume with other settings: {'; '.join(changes)}. Restore them.")
    return checkpoint


def is_finished(folder: Path, settings: TrainSettings) -> bool:
    """Whether a sweep's run has nothing left to do. Like resuming, it refuses other settings."""
    checkpoint = checkpoint_to_resume(folder, settings)
    before = checkpoint.training["settings"] if checkpoint and checkpoint.training else {}
    same_length = all(before.get(key) == getattr(settings, key) for key in ("epochs", "max_minutes", "patience"))
    return same_length and (folder / "metrics.json").exists()


@contextmanager
def starting_weights(resumed: Checkpoint | None, chosen: str | None) -> Iterator[str | None]:
    """A resumed run starts from its own network, which needs no download, and which other machines lack the file of."""
    if resumed is None:
        yield chosen
        return
    with tempfile.TemporaryDirectory() as folder:
        Checkpoint(resumed.card, resumed.weights).save(path := Path(folder, "last.pt"))
        if split := (resumed.training or {}).get("split"):
            write_text(path.with_name(SPLIT_FILE), split)
        yield str(path)


@contextmanager
def claim(folder: Path, settings: TrainSettings, held_out: HeldOut | None = None) -> Iterator[None]:
    """Hold the folder against other runs, and record the settings and the split in it."""

    def take() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise UserError(f"Another run is using {folder}. Choose another --out.") from None
        if not settings.resume:
            checkpoint_to_resume(folder, settings)  # Another run may have finished here while the data loaded.
        for leftover in folder.glob(".unfinished-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        (folder / "metrics.json").unlink(missing_ok=True)  # It marks a run as finished.
        values = settings.model_dump(mode="json", exclude={"out", "resume"})
        write_text(folder / "config.yaml", yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
        if held_out:
            write_text(folder / SPLIT_FILE, held_out.model_dump_json(indent=1))

    with ExitStack() as stack:
        team.from_leader(take)
        yield


def write_history(folder: Path, history: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in history for column in row))
    write_csv(folder / "results.csv", columns, ([row.get(column) for column in columns] for row in history))
