"""Ultralytics' loss, fed from our batches."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils.loss import E2ELoss, v8DetectionLoss

from detection.config import TrainConfig
from detection.models import Detector


class DetectionLoss:
    def __init__(self, detector: Detector, config: TrainConfig, class_weights: Tensor | None = None) -> None:
        gains = SimpleNamespace(box=config.box_gain, cls=config.class_gain, dfl=config.distribution_gain)
        model = SimpleNamespace(
            args=gains, model=detector.model, parameters=detector.parameters, class_weights=class_weights
        )
        self._two_heads = hasattr(detector.head, "one2one_cv2")
        self._loss = E2ELoss(model) if self._two_heads else v8DetectionLoss(model)
        if next(detector.parameters()).device.type == "cpu":
            for part in (self._loss.one2many, self._loss.one2one) if self._two_heads else (self._loss,):
                part.assigner = _OneImageAtATime(part.assigner)

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        batch = {"batch_idx": targets[:, 0], "cls": targets[:, 1], "bboxes": targets[:, 2:]}
        parts: Tensor = self._loss(outputs, batch)[0]
        # Ultralytics multiplies by the batch size, which would tie the rate and the clipping to it.
        return parts.sum() / len((outputs["one2many"] if self._two_heads else outputs)["scores"])


class _OneImageAtATime:
    """The assigner pads every image to the densest one's boxes. On a CPU that padding is most of its time."""

    def __init__(self, assigner: Any) -> None:
        self._assigner = assigner

    def __call__(self, scores: Tensor, boxes: Tensor, anchors: Tensor, *truths: Tensor) -> list[Tensor]:
        counts = truths[-1].sum((1, 2)).clamp(min=1).int().tolist()
        results = [
            self._assigner(
                scores[index, None], boxes[index, None], anchors, *(part[index, None, :count] for part in truths)
            )
            for index, count in enumerate(counts)
        ]
        return [torch.cat(parts) for parts in zip(*results, strict=True)]
