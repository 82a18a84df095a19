"""Runs side by side: the settings that differ, each score with its interval, and the curves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from common.config import flatten
from common.display.plots import run_curves
from common.display.report import Section, read_history, write_page
from common.display.table import Table, format_table
from common.errors import UserError, refuse_unknown_classes
from common.files import read_json, read_yaml, subfolders, write_csv
from common.scoring.evidence import EVIDENCE_FILE, Evidence

_DRAWS = 1000
_METHOD = (
    f"Brackets hold 95% of {_DRAWS:,} resamplings of the scored images. They show how much a score owes to the choice "
    "of images, not to the seed; sweep seeds for that."
)


@dataclass
class _Run:
    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, Any]
    evidence: Evidence
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    """The score itself, and then one for each draw."""


def compare(folders: Sequence[Path], out: Path, classes: Sequence[str] = ()) -> None:
    """With `classes`, each score is given over those alone too."""
    found = [_read(run) for folder in folders for run in _runs_in(folder)]
    runs = dict(zip(_short_names([run.folder for run in found]), found, strict=True))
    (first_name, first), *others = runs.items()
    for run in found:
        _resample(run, classes)
    columns = [score for score in first.scores if all(score in run.scores for run in found)]
    if not columns:
        raise UserError("These runs have no score in common. Compare runs of one task.")
    scores = {name: {score: _interval(run.scores[score]) for score in columns} for name, run in runs.items()}
    paired = {name: run for name, run in others if sorted(run.evidence.names) == sorted(first.evidence.names)}
    gains = {
        name: {score: _interval(run.scores[score] - first.scores[score]) for score in columns}
        for name, run in paired.items()
    }
    notes = list(dict.fromkeys(note for run in found for note in run.metrics.get("notes", [])))
    if unpaired := [name for name, _ in others if name not in paired]:
        notes.append(f"{', '.join(unpaired)} and {first_name} were scored on different images, and do not compare.")
    differing = _differing(runs)
    table = {name: _cells(row, "") | differing[name] for name, row in scores.items()}
    sections = [Section("Scores", text=_METHOD, table=table)]
    if gains:
        text = "On the same resampled images. An interval that holds 0 shows no difference."
        table = {name: _cells(row, "+") for name, row in gains.items()}
        sections.append(Section(f"Change from {first_name}", text=text, table=table))
    for section in sections:
        print(section.title, format_table(section.table), section.text, "", sep="\n")
    histories = {name: rows for name, run in runs.items() if (rows := read_history(run.folder / "results.csv"))}
    if histories:
        sections.append(Section("Training", [run_curves(histories, columns[0])]))
    sections.append(Section("Classes", text=f"Each class's {_class_column(first)}.", table=_by_class(runs)))
    write_page(out, "Comparison of runs", {}, notes, sections)
    header = ["run", *differing[first_name], *(score + end for score in columns for end in ("", "_low", "_high"))]
    lines = ([name, *differing[name].values(), *np.ravel(list(row.values())).tolist()] for name, row in scores.items())
    write_csv(out.with_suffix(".csv"), header, lines)
    print(*notes, f"Comparison: {out}", sep="\n")


def _runs_in(folder: Path) -> list[Path]:
    """A run or an evaluation, or those of a sweep in the order in which they ran."""
    inner = [folder] if (folder / "metrics.json").is_file() or not folder.is_dir() else subfolders(folder)
    if runs := [run for run in inner if (run / "metrics.json").is_file() and (run / EVIDENCE_FILE).is_file()]:
        return sorted(runs, key=lambda run: (run / "metrics.json").stat().st_mtime)
    raise UserError(f"{folder} holds no finished run. Give a run's folder, or one that evaluate.py wrote.")


def _read(folder: Path) -> _Run:
    metrics = read_json(folder / "metrics.json")
    settings = read_yaml(folder / "config.yaml") if (folder / "config.yaml").is_file() else {}
    settings = {name: value for name, value in flatten(settings) if name not in ("augment", "offline")}
    # An evaluation of a run differs from it only in how it was scored.
    settings |= {"tta": False, "split": "val"} | metrics.get("evaluation", {})
    return _Run(folder, metrics, settings, Evidence(folder / EVIDENCE_FILE))


def _short_names(folders: list[Path]) -> list[str]:
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise UserError("A run is given twice. Name each once.")
    lengths = range(1, max(len(path.parts) for path in paths) + 1)
    options = ([Path(*path.parts[-length:]).as_posix() for path in paths] for length in lengths)
    return next(names for names in options if len(set(names)) == len(names))


def _resample(run: _Run, classes: Sequence[str]) -> None:
    count, names = len(run.evidence.names), list(run.metrics["per_class"])
    refuse_unknown_classes("--classes", classes, names)
    # One seed, and images in order of name, give every run the same draws.
    rank, rng = np.argsort(np.argsort(run.evidence.names)), np.random.default_rng(0)
    subsets = {"": None} | ({" (chosen)": np.array([names.index(name) for name in classes])} if classes else {})
    parts: dict[str, list[np.ndarray]] = {}
    for size in (0, *[_DRAWS // 10] * 10):
        draws = [np.bincount(rng.integers(count, size=count), minlength=count)[rank] for _ in range(size)]
        for suffix, subset in subsets.items():
            for score, values in run.evidence.scores(
                np.array(draws or [np.ones(count, int)], np.float64), subset
            ).items():
                parts.setdefault(score + suffix, []).append(values)
    run.scores = {score: np.concatenate(values) for score, values in parts.items()}


def _interval(values: np.ndarray) -> tuple[float, ...]:
    drawn = values[1:][~np.isnan(values[1:])]
    return float(values[0]), *(np.percentile(drawn, (2.5, 97.5)).tolist() if len(drawn) else (np.nan, np.nan))


def _cells(row: dict[str, tuple[float, ...]], sign: str) -> dict[str, str]:
    return {
        score: "-" if np.isnan(value) else f"{value:{sign}.3f} [{low:{sign}.3f}, {high:{sign}.3f}]"
        for score, (value, low, high) in row.items()
    }


def _differing(runs: dict[str, _Run]) -> Table:
    def shown(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= 40 else f"...{text[-37:]}"

    keys = dict.fromkeys(key for run in runs.values() for key in run.settings)
    keys = {key: None for key in keys if not any(key.startswith(f"{whole}.") for whole in keys)}
    given = {key: [run.settings[key] for run in runs.values() if key in run.settings] for key in keys}
    differing = [key for key, values in given.items() if any(value != values[0] for value in values)]
    return {
        name: {key: shown(run.settings[key]) if key in run.settings else "-" for key in differing}
        for name, run in runs.items()
    }


def _class_column(run: _Run) -> str:
    row = next(iter(run.metrics["per_class"].values()))
    return next(column for column in ("voc07_ap", "ap50", "iou", "accuracy") if column in row)


def _by_class(runs: dict[str, _Run]) -> Table:
    first = next(iter(runs.values()))
    return {
        item: {name: run.metrics["per_class"].get(item, {}).get(_class_column(first)) for name, run in runs.items()}
        for item in first.metrics["per_class"]
    }
