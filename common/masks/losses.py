"""Losses for masks. All but Lovász have fixed shapes and never wait for the device."""

from collections.abc import Mapping

import torch
from segmentation_models_pytorch.losses import LovaszLoss
from torch import Tensor
from torch.nn import functional

from common.card import NO_CLASS
from common.masks.settings import LossName

_BOUNDARY_REACH = 2
_BOUNDARY_EXTRA_WEIGHT = 4


class MaskLoss:
    """A weighted sum of losses. One logit stands for two classes; the overlap losses then score only the second."""

    def __init__(self, mix: Mapping[LossName, float], class_weights: Tensor, focal_gamma: float = 2.0) -> None:
        self._mix, self._class_weights, self._gamma = mix, class_weights, focal_gamma

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        binary = logits.shape[1] == 1
        logits = (torch.cat([torch.zeros_like(logits), logits], 1) if binary else logits).contiguous()
        classes = torch.arange(logits.shape[1], device=logits.device)
        truth = (labels[:, None] == classes[:, None, None]).float()  # All zero where a pixel is ignored.
        counted = labels != NO_CLASS
        known = labels * counted
        weights = self._class_weights[known] * counted
        log_probabilities = logits.log_softmax(1)
        surprise = -log_probabilities.gather(1, known[:, None])[:, 0]

        def term(name: LossName) -> Tensor:
            match name:
                case "cross_entropy":
                    return _weighted_mean(surprise, weights)
                case "bce" if binary:
                    return _weighted_mean(surprise, weights)
                case "bce":
                    each = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
                    return _weighted_mean(each.mean(1), weights)
                case "focal":  # Over the softmax; smp's multiclass focal loss is a sigmoid for each class.
                    missed = (1 - (-surprise).exp()).clamp(min=1e-12)
                    return _weighted_mean(missed**self._gamma * surprise, weights)
                case "boundary":
                    return _weighted_mean(surprise, weights * (1 + _BOUNDARY_EXTRA_WEIGHT * _near_boundary(truth)))
                case "dice" | "squared_dice":
                    probabilities = log_probabilities.exp() * counted[:, None]
                    claimed = probabilities.square() if name == "squared_dice" else probabilities
                    sizes = truth.sum((0, 2, 3))
                    dice = (2 * (probabilities * truth).sum((0, 2, 3)) + 1) / (claimed.sum((0, 2, 3)) + sizes + 1)
                    return 1 - dice[1] if binary else _weighted_mean(1 - dice, self._class_weights * (sizes > 0))
                case "lovasz":
                    lovasz: Tensor = LovaszLoss("multiclass", ignore_index=NO_CLASS)(logits, labels)
                    return lovasz.sum()  # It is empty when every pixel is ignored.

        return torch.stack([weight * term(name) for name, weight in self._mix.items()]).sum()


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def _near_boundary(truth: Tensor) -> Tensor:
    """Where two classes are close by. The edge of an ignored area is no boundary."""
    return functional.max_pool2d(truth, 2 * _BOUNDARY_REACH + 1, 1, _BOUNDARY_REACH).sum(1) > 1
