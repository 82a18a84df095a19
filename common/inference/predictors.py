"""The right predictor for a model of any task."""

import math
from collections.abc import Sequence

from common.inference.boxes import BoxPredictor
from common.inference.loading import StoredModel
from common.inference.masks import MaskPredictor
from common.settings import ModelOptions


def make_predictor(
    models: Sequence[StoredModel], options: ModelOptions, confidence: float | None = None
) -> BoxPredictor | MaskPredictor:
    """For a model that will be used many times, and so gets the fastest back end."""
    card, backends = models[0].card, [model.backend(math.inf) for model in models]
    if card.task == "detection":
        return BoxPredictor(card, backends, options, confidence)
    return MaskPredictor(card, backends, options)
