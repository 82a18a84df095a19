"""The right predictor for a model of any task."""

import importlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from common.card import ModelCard
from common.inference.boxes import BoxPredictor
from common.inference.loading import StoredModel
from common.inference.masks import MaskPredictor
from common.settings.running import ModelOptions


class Classifier(Protocol):
    card: ModelCard

    def read(self, source: Path | np.ndarray) -> np.ndarray:
        """The `[H, W]` uint8 chip that the network sees."""

    def predict(self, source: str | Path | np.ndarray) -> np.ndarray:
        """Each class's probability."""


AnyPredictor = BoxPredictor | MaskPredictor | Classifier


def make_predictor(
    models: Sequence[StoredModel], options: ModelOptions, confidence: float | None = None
) -> AnyPredictor:
    """For a model that will be used many times, and so gets the fastest back end."""
    card, backends = models[0].card, [model.backend(math.inf) for model in models]
    if card.finds_boxes:
        return BoxPredictor(card, backends, options, confidence)
    if not card.finds_masks:
        classifier: Classifier = importlib.import_module(f"{card.task}.predictor").ChipPredictor(
            card, backends, options
        )
        return classifier
    return MaskPredictor(card, backends, options)
