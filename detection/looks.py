"""Colour, blur and sharpening that depend on the classes in a crop."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from common.errors import refuse_unknown_classes
from common.training.augment import jitter_colour
from detection.config import ClassRule, DetectionAugment


class Looks:
    def __init__(self, augment: DetectionAugment, names: Sequence[str]) -> None:
        refuse_unknown_classes("class_rules", augment.class_rules, names)
        self._augment = augment
        self._usual = np.array([1, augment.blur, augment.sharpen])
        rules = (augment.class_rules.get(name, ClassRule()) for name in names)
        self._rules = np.array([[rule.colour, rule.blur, rule.sharpen] for rule in rules], float)
        self._filters = bool(self._usual[1:].any() or (self._rules[:, 1:] > 0).any())

    def draw(self, rng: np.random.Generator, labels: np.ndarray) -> tuple[float, float]:
        """A crop's factor on the colour changes, and its softness: 1 blurs it and -1 sharpens it."""
        mildest = np.fmin.reduce(self._rules[labels], 0, initial=np.nan)
        colour, blur, sharpen = np.where(np.isnan(mildest), self._usual, mildest)
        return colour, 1.0 if rng.random() < blur else -float(rng.random() < sharpen)

    def apply(self, crops: Tensor, drawn: Tensor) -> Tensor:
        if self._filters:
            blurred = functional.avg_pool2d(crops, 3, 1, 1, count_include_pad=False)
            crops = crops.lerp(blurred, drawn[:, 1, None, None, None])
        return jitter_colour(crops, self._augment, drawn[:, 0, None, None])
