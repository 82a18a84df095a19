"""Weights of the classes in a loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from common.errors import refuse_unknown_classes
from common.settings.training import TiledTrainSettings


def class_weights(shares: np.ndarray, names: Sequence[str], settings: TiledTrainSettings) -> Tensor:
    """From each class's share of the pixels or boxes. Their mean is 1."""
    refuse_unknown_classes("class_weights", settings.class_weights, names)
    weights = np.where(shares > 0, shares, 1) ** -settings.class_weight_power
    weights *= [settings.class_weights.get(name, 1) for name in names]
    return torch.tensor(weights / weights.mean(), dtype=torch.float32)
