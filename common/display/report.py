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
from common.display.table import Table, format_cell, format_table
from common.files import read_text, write_text
from common.scoring.evidence import EVIDENCE_FILE, Part, save_evidence
from common.settings.running import EvaluateSettings
from common.threads import is_first_process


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
    names: list[str]
    """Of the scored images."""
    evidence: dict[str, Part]
    thresholds: list[float] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def publish(evaluation: Evaluation, card: ModelCard, folder: Path, history: Path) -> None:
    from common.display.plots import training_curves

    notes = [GENERATED_NOTE] * card.generated_data + evaluation.notes
    sections = [Section("Classes", table=evaluation.per_class), *evaluation.sections()]
    if rows := read_history(history):
        sections.insert(1, Section("Training", [training_curves(rows, list(evaluation.scores))]))
    write_page(
        folder / "report.html", f"{card.model}: {card.task.replace('_', ' ')}", evaluation.scores, notes, sections
    )
    save_evidence(folder / EVIDENCE_FILE, evaluation.names, evaluation.evidence)
    metrics = evaluation.scores | {"per_class": evaluation.per_class} | evaluation.details | {"notes": notes}
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False))
    print(format_table(evaluation.per_class))
    print("  ".join(f"{name} {value:.4f}" for name, value in evaluation.scores.items()), *notes, sep="\n")
    print(f"Report: {folder / 'report.html'}")


def publish_evaluation(evaluation: Evaluation, card: ModelCard, settings: EvaluateSettings) -> None:
    evaluation.details["evaluation"] = settings.model_dump(mode="json", include={"checkpoint", "split", "tta"})
    if is_first_process():
        publish(evaluation, card, settings.out, settings.checkpoint[0].parent / "results.csv")


def read_history(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(path).splitlines())) if path.is_file() else []


def write_page(path: Path, title: str, scores: dict[str, float], notes: list[str], sections: list[Section]) -> None:
    import jinja2

    environment = jinja2.Environment(loader=jinja2.PackageLoader("common.display", ""), autoescape=True)
    environment.filters["cell"] = format_cell
    template = environment.get_template("report.html")
    write_text(path, template.render(title=title, scores=scores, notes=notes, sections=sections))
