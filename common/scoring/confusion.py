"""A confusion matrix and the scores that follow from it. A score of nothing is NaN, and means leave it out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from common.card import Category
from common.display.table import Table


@dataclass(frozen=True)
class Confusion:
    counts: np.ndarray
    """Rows are truths, columns predictions."""

    @staticmethod
    def of(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> "Confusion":
        cells = np.bincount(truth.astype(np.int64) * class_count + predicted, minlength=class_count**2)
        return Confusion(cells.reshape(class_count, class_count))

    @property
    def support(self) -> np.ndarray:
        return self.counts.sum(1)

    @property
    def iou(self) -> np.ndarray:
        return self._right_share(self.support + self.counts.sum(0) - self.counts.diagonal())

    @property
    def dice(self) -> np.ndarray:
        return 2 * self._right_share(self.support + self.counts.sum(0))

    @property
    def precision(self) -> np.ndarray:
        return self._right_share(self.counts.sum(0))

    @property
    def recall(self) -> np.ndarray:
        return self._right_share(self.support)

    @property
    def miou(self) -> float:
        return float(np.nanmean(self.iou)) if self.counts.any() else 0.0

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / max(self.counts.sum(), 1))

    def table(self, classes: Sequence[Category], unit: str, **columns: np.ndarray) -> Table:
        return {
            category.name: {"id": category.id, unit: int(self.support[index])}
            | {name: None if np.isnan(values[index]) else float(values[index]) for name, values in columns.items()}
            for index, category in enumerate(classes)
        }

    def _right_share(self, totals: np.ndarray) -> np.ndarray:
        return np.where(totals > 0, self.counts.diagonal() / np.maximum(totals, 1), np.nan)
