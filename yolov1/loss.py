"""The paper's loss (its equation 3), with masks in place of its indicator sums so that every shape is fixed."""

import numpy as np
import torch
from torch import Tensor

from common.boxes import centres, sizes
from yolov1.models import split_cells


def encode(boxes: np.ndarray, labels: np.ndarray, grid: int) -> np.ndarray:
    """The `[S, S, 6]` target of boxes in fractions of the image: has an object, x, y, roots of the size, class.

    A cell holds one object, so of those whose centres share it only the first is kept.
    """
    places = centres(boxes) * grid
    cells = places.astype(int).clip(0, grid - 1)
    first = np.unique(cells[:, 1] * grid + cells[:, 0], return_index=True)[1]
    target = np.zeros((grid, grid, 6), np.float32)
    rows = np.column_stack([np.ones(len(boxes)), places - cells, np.sqrt(sizes(boxes)), labels])
    target[cells[first, 1], cells[first, 0]] = rows[first]
    return target


def yolo_loss(
    cells: Tensor,
    targets: Tensor,
    boxes_per_cell: int,
    coordinate_weight: float = 5,
    no_object_weight: float = 0.5,
    cross_entropy: bool = False,
) -> Tensor:
    """The mean over images of the sum over cells.

    Behind a sigmoid, the squared error of a confidence near 0 has no gradient, and rare objects stay there for good.
    `cross_entropy` replaces it for confidences and classes.
    """
    error = _cross_entropy if cross_entropy else _squared
    boxes, classes = split_cells(cells, boxes_per_cell)
    has_object, truth, label = targets[..., :1], targets[..., None, 1:5], targets[..., 5:]

    # Of a cell's boxes, the one that overlaps its object most answers for it, and should be that confident.
    overlaps = _overlaps(boxes[..., :4].detach(), truth, cells.shape[1])
    is_best = overlaps.argmax(-1, keepdim=True) == torch.arange(boxes_per_cell, device=cells.device)
    responsible = has_object * is_best
    one_hot = (label == torch.arange(classes.shape[-1], device=cells.device)).float()

    coordinates = (responsible * (boxes[..., :4] - truth).square().sum(-1)).sum()
    confidences = error(boxes[..., 4], responsible * overlaps)
    objects, no_objects = (responsible * confidences).sum(), ((1 - responsible) * confidences).sum()
    classification = (has_object * error(classes, one_hot)).sum()
    return (coordinate_weight * coordinates + objects + no_object_weight * no_objects + classification) / len(cells)


def _squared(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).square()


def _cross_entropy(output: Tensor, target: Tensor) -> Tensor:
    # torch's own stops the device at a NaN, which the loss scaler must get to see.
    return -target * (output + 1e-12).log() - (1 - target) * (1 - output + 1e-7).log()


def _overlaps(first: Tensor, second: Tensor, grid: int) -> Tensor:
    """IoU of boxes of one cell, whose centres count in cells and whose sizes count in images."""
    (centre_a, size_a), (centre_b, size_b) = ((box[..., :2] / grid, box[..., 2:].square()) for box in (first, second))
    low = torch.maximum(centre_a - size_a / 2, centre_b - size_b / 2)
    high = torch.minimum(centre_a + size_a / 2, centre_b + size_b / 2)
    shared, area_a, area_b = (sides[..., 0] * sides[..., 1] for sides in ((high - low).clamp(min=0), size_a, size_b))
    return shared / (area_a + area_b - shared).clamp(min=1e-12)
