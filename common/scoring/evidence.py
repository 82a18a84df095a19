"""What each image adds to a score, from which the score follows for any resampling of the images."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from common.files import atomic

EVIDENCE_FILE = "per_image.npz"
# Draws are taken a few at a time, so that their table of weights stays small.
_MOST_WEIGHTS = 5_000_000


@dataclass
class Tally:
    """`[images, classes]` counts of pixels, patches, chips or boxes."""

    right: np.ndarray
    true: np.ndarray
    claimed: np.ndarray

    @staticmethod
    def of(confusions: np.ndarray) -> "Tally":
        return Tally(confusions.diagonal(0, 1, 2), confusions.sum(2), confusions.sum(1))

    def scores(self, weights: np.ndarray, classes: np.ndarray) -> dict[str, np.ndarray]:
        right, true, claimed = (weights @ counts[:, classes] for counts in (self.right, self.true, self.claimed))
        return {
            "accuracy": _share(right.sum(1), true.sum(1)),
            "recall": _mean(_share(right, true)),
            "precision": _mean(np.where(true > 0, right / np.maximum(claimed, 1), np.nan)),
            "iou": _mean(_share(right, true + claimed - right)),
            "f1": _mean(_share(2 * right, true + claimed)),
        }


@dataclass
class Ranking:
    """Detections, the best first."""

    images: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray
    """`[IoU limits, detections]`: 1 if right, 0 if wrong, and -1 if it does not count."""
    true: np.ndarray
    """`[images, classes]`"""
    LEVELS: ClassVar = {"coco": np.linspace(0, 1, 101), "eleven_point": np.arange(11) / 10}

    def scores(self, weights: np.ndarray, classes: np.ndarray) -> dict[str, np.ndarray]:
        totals = weights @ self.true
        table = np.full((3, len(self.outcomes), len(weights), len(classes)), np.nan)
        for column, label in enumerate(classes):
            own, drawn = self.labels == label, np.flatnonzero(totals[:, label])
            # What follows the last hit changes nothing.
            length = np.flatnonzero((self.outcomes[:, own] == 1).any(0)).max(initial=-1) + 1
            images, outcomes = self.images[own][:length], self.outcomes[:, own][:, :length]
            for rows in np.array_split(drawn, len(drawn) * length // _MOST_WEIGHTS + 1):
                table[:, :, rows, column] = self._precisions(weights[rows][:, images], outcomes, totals[rows, label])
        coco, eleven_point, area = _mean(table)
        return {"first": coco[0], "all": coco.mean(0), "eleven_point": eleven_point[0], "area": area[0]}

    def _precisions(self, weights: np.ndarray, outcomes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """One class's average precision in COCO's form and VOC's two, as `[3, IoU limits, draws]`."""
        claimed, forms = weights.cumsum(1), []
        for outcome in outcomes:
            hits = outcome == 1
            uncounted = (weights * (outcome < 0)).cumsum(1)[:, hits] if (outcome < 0).any() else 0
            found = weights[:, hits].cumsum(1)
            precision = found / np.maximum(claimed[:, hits] - uncounted, 1)
            envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
            recall = found / totals[:, None]
            reached = [np.searchsorted(levels, recall, "right") / len(levels) for levels in self.LEVELS.values()]
            forms.append([(envelope * np.diff(part, prepend=0)).sum(1) for part in (*reached, recall)])
        return np.swapaxes(forms, 0, 1)


# Where each score of metrics.json comes from: a named part of the evidence, and one of its measures.
_SOURCES = {
    "map50": ("coco", "first"),
    "map50_95": ("coco", "all"),
    "precision": ("boxes", "precision"),
    "recall": ("boxes", "recall"),
    "voc07_map": ("voc", "eleven_point"),
    "voc12_map": ("voc", "area"),
    "patch_f1": ("patches", "f1"),
    "miou": ("pixels", "iou"),
    "pixel_accuracy": ("pixels", "accuracy"),
    "accuracy": ("chips", "accuracy"),
    "balanced_accuracy": ("chips", "recall"),
}
Part = Callable[[], Tally | Ranking]


def save_evidence(path: Path, names: list[str], parts: Mapping[str, Part]) -> None:
    arrays = {f"{part}.{key}": values for part, make in parts.items() for key, values in asdict(make()).items()}
    with atomic(path) as scratch:
        np.savez_compressed(scratch, allow_pickle=False, names=np.array(names), **arrays)


class Evidence:
    def __init__(self, path: Path) -> None:
        fields: dict[str, dict[str, np.ndarray]] = {}
        with np.load(path) as arrays:
            self.names: list[str] = arrays["names"].tolist()
            for key in arrays.keys() - {"names"}:
                part, field = key.split(".")
                fields.setdefault(part, {})[field] = arrays[key]
        self._parts = {part: (Tally if "right" in own else Ranking)(**own) for part, own in fields.items()}

    def scores(self, weights: np.ndarray, classes: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Each score for each row of `[draws, images]` weights, over the classes at these positions or else all."""
        measures = {
            name: part.scores(weights, np.arange(part.true.shape[1]) if classes is None else classes)
            for name, part in self._parts.items()
            if classes is None or part.true.shape[1] > 1
        }
        return {score: measures[part][measure] for score, (part, measure) in _SOURCES.items() if part in measures}


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without the classes that a draw has nothing of."""
    return _share(np.nansum(values, -1), (~np.isnan(values)).sum(-1))
