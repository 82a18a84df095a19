"""YOLO's task-aligned loss, equal to Ultralytics' in value and gradient.

Theirs pads each image to the densest one, and waits for the device several times a step. This one takes the batch's
boxes as one list and has only fixed shapes, so that a CUDA graph can hold it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.utils.metrics import bbox_iou

from detection.config import TrainConfig
from detection.models import Detector, anchor_points, expected_distances

# For each head: its share of the loss, the anchors that a box claims, and how many of those it keeps.
_ONE_HEAD = 1.0, 10, 10
_TWO_HEADS = {"one2many": (0.8, 10, 10), "one2one": (0.2, 7, 1)}


class _Truths(NamedTuple):
    images: Tensor
    labels: Tensor
    boxes: Tensor
    inside: Tensor
    """`[boxes, anchors]`"""


class DetectionLoss:
    def __init__(self, detector: Detector, config: TrainConfig, class_weights: Tensor | None = None) -> None:
        self._config, self._strides = config, detector.strides
        self._class_weights = (
            None if class_weights is None else class_weights.to(next(detector.parameters()).device)[:, None]
        )

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        """A target is a box's image, its class, and its centre and size as fractions. One of no size is padding."""
        heads = (
            [(outputs[name], *own) for name, own in _TWO_HEADS.items()]
            if "one2one" in outputs
            else [(outputs, *_ONE_HEAD)]
        )
        levels = heads[0][0]["feats"]
        strides = torch.cat(
            [level.new_full((level[0, 0].numel(), 1), own) for level, own in zip(levels, self._strides, strict=True)]
        )
        points = torch.cat([anchor_points(level).T for level in levels]) * strides
        extent = points[-1] + strides[-1] / 2

        targets = targets if len(targets) else targets.new_zeros(1, 6)
        centres, sizes = targets[:, 2:4] * extent, targets[:, 4:] * extent
        # A box that could fall between the anchors reaches a little further for them.
        reach = sizes.clamp(min=self._strides[1]) / 2 * (sizes > 0)
        across, down = ((points[:, axis] - centres[:, axis, None]).abs() < reach[:, axis, None] for axis in (0, 1))
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        truths = _Truths(targets[:, 0].long(), targets[:, 1].long(), boxes, across & down)
        losses = [share * self._of_head(own, truths, points, strides, extent, *counts) for own, share, *counts in heads]
        return torch.stack(losses).sum()

    def _of_head(
        self, outputs: Any, truths: _Truths, points: Tensor, strides: Tensor, extent: Tensor, claimed: int, kept: int
    ) -> Tensor:
        logits, spreads = outputs["scores"], outputs["boxes"]
        with torch.no_grad():
            found = _corners(points, expected_distances(spreads).transpose(1, 2) * strides)
            weights, rows = _assign(found, logits, truths, claimed, kept)
            wanted = torch.zeros_like(logits).scatter_(1, truths.labels[rows][:, None], weights[:, None])
            # No more anchors than this have a box, so the others need no gradient.
            weight, places = weights.flatten().topk(min(claimed * len(truths.boxes), weights.numel()), sorted=False)
            images, anchors = places // weights.shape[1], places % weights.shape[1]
            point, stride, box = points[anchors], strides[anchors], truths.boxes[rows[images, anchors]]
            distances = torch.cat([point - box[:, :2], box[:, 2:] - point], 1) / stride
        by_class = functional.binary_cross_entropy_with_logits(logits, wanted, self._class_weights, reduction="sum")

        spread = spreads[images, :, anchors]
        own = _corners(point / stride, expected_distances(spread[..., None])[..., 0])
        by_overlap = 1 - bbox_iou(own, box / stride, xywh=False, CIoU=True)[:, 0]
        if (bins := spread.shape[1] // 4) == 1:
            by_side = (spread - distances).abs() * stride / extent.repeat(2)
        else:  # Each distance is shared between its two nearest bins.
            gaps = distances.clamp(0, bins - 1.01)[..., None] - torch.arange(bins, device=spread.device)
            by_side = -((1 - gaps.abs()).clamp(min=0) * spread.unflatten(1, (4, bins)).log_softmax(2)).sum(2)
        gains = self._config
        by_box = (gains.box_gain * by_overlap + gains.distribution_gain * by_side.mean(1)) * weight
        return (gains.class_gain * by_class + by_box.sum()) / weights.sum().clamp(min=1)


def _keeps_shapes(device: torch.device) -> bool:
    return device.type != "cpu"


def _corners(points: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def _assign(found: Tensor, logits: Tensor, truths: _Truths, claimed: int, kept: int) -> tuple[Tensor, Tensor]:
    """As `[images, anchors]`: the score that each anchor should give, and the position of its box."""
    images, inside = truths.images, truths.inside
    # Picking out the pairs that count has no fixed shape, but spares a CPU most of the work.
    fixed = _keeps_shapes(inside.device)
    pairs: Any = (slice(None), slice(None)) if fixed else inside.nonzero(as_tuple=True)
    rows = torch.arange(len(images), device=images.device)[:, None]
    row, anchor = (rows, torch.arange(inside.shape[1], device=images.device)) if fixed else pairs
    overlaps, fits = (torch.zeros_like(inside, dtype=found.dtype) for _ in range(2))
    overlap = (
        bbox_iou(truths.boxes[row], found[images[row], anchor], xywh=False, CIoU=True)[..., 0].clamp(min=0)
        * inside[pairs]
    )
    overlaps[pairs], fits[pairs] = (
        overlap,
        logits[images[row], truths.labels[row], anchor].sigmoid().sqrt() * overlap**6,
    )

    def best(values: Tensor, count: int) -> Tensor:
        return torch.zeros_like(inside).scatter_(1, values.topk(count).indices, True)

    def over_boxes(values: Tensor, how: str) -> Tensor:
        empty = values.new_zeros(found.shape[:2])
        return empty.scatter_reduce_(0, images[:, None].expand_as(values), values, how, include_self=False)

    chosen = best(fits, claimed) & inside
    # An anchor that several boxes claim goes to the one that it overlaps most.
    closest = over_boxes(torch.where(overlaps == over_boxes(overlaps, "amax")[images], rows.int(), len(rows)), "amin")
    chosen = torch.where((over_boxes(chosen.int(), "sum") > 1)[images], closest[images] == rows, chosen)
    if kept < claimed:
        chosen &= best(fits * chosen, kept)
    fits *= chosen
    fits *= (overlaps * chosen).amax(1, keepdim=True) / (fits.amax(1, keepdim=True) + 1e-9)
    return over_boxes(fits, "amax"), over_boxes(rows.int() * chosen, "amax").long()
