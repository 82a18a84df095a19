"""An evaluation's outputs: a table on the terminal, `metrics.json` and one self-contained `report.html`."""

import base64
import csv
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from common.card import GENERATED_NOTE, ModelCard
from common.files import read_text, write_text

Table = dict[str, dict[str, Any]]


@dataclass
class Picture:
    pixels: np.ndarray
    caption: str = ""
    photo: bool = True

    def data_uri(self) -> str:
        kind = "jpeg" if self.photo else "png"
        options = [cv2.IMWRITE_JPEG_QUALITY, 85] if self.photo else []
        encoded = cv2.imencode(f".{kind}", cv2.cvtColor(self.pixels, cv2.COLOR_RGB2BGR), options)[1]
        return f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"


@dataclass
class Section:
    title: str
    pictures: list[Picture] = field(default_factory=list)
    text: str = ""
    table: Table = field(default_factory=dict)


@dataclass
class Evaluation:
    scores: dict[str, float]
    per_class: Table
    sections: Callable[[], list[Section]]
    """Drawing is put off, since most validations of a run are never shown."""
    thresholds: list[float] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def publish(evaluation: Evaluation, card: ModelCard, folder: Path, history: Path | None = None) -> None:
    import jinja2

    from common.display.plots import training_curves

    notes = [GENERATED_NOTE] * card.generated_data + evaluation.notes
    metrics = evaluation.scores | {"per_class": evaluation.per_class} | evaluation.details | {"notes": notes}
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False))
    sections = [Section("Classes", table=evaluation.per_class), *evaluation.sections()]
    if history and history.is_file() and (rows := list(csv.DictReader(read_text(history).splitlines()))):
        sections.insert(1, Section("Training", [training_curves(rows, list(evaluation.scores))]))
    environment = jinja2.Environment(loader=jinja2.PackageLoader("common.display", ""), autoescape=True)
    environment.filters["cell"] = format_cell
    page = environment.get_template("report.html").render(
        card=card, scores=evaluation.scores, notes=notes, sections=sections
    )
    write_text(folder / "report.html", page)
    print(format_table(evaluation.per_class))
    print("  ".join(f"{name} {value:.4f}" for name, value in evaluation.scores.items()), *notes, sep="\n")
    print(f"Report: {folder / 'report.html'}")


def format_table(table: Table) -> str:
    rows = [
        ["", *next(iter(table.values()), {})],
        *([name, *map(format_cell, row.values())] for name, row in table.items()),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def format_cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"
