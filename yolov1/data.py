"""YOLOv1's batches and its augmentation: scaling, shifting, mirroring, exposure and saturation."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common import team
from common.boxes import areas, intersect, transform
from common.data.imagery import FILL
from common.training.augment import jitter_colour
from common.training.box_data import BoxData
from common.training.task import Batch
from yolov1.config import TrainConfig, YoloAugment
from yolov1.loss import encode

_LEAST_VISIBLE = 0.3


class GridBatches:
    """Boxes are kept as fractions of their image, the rarest classes first, so that those win a shared cell."""

    def __init__(self, data: BoxData, config: TrainConfig) -> None:
        self._store, self._config = data.store, config
        counts = np.bincount(np.concatenate([image.labels for image in data.train]))
        orders = [np.argsort(counts[image.labels], kind="stable") for image in data.train]
        self.objects = [
            (image.boxes[order] / (image.size * 2), image.labels[order])
            for image, order in zip(data.train, orders, strict=True)
        ]
        self.count = math.ceil(len(self.objects) / max(config.batch_size, 1))

    def lost_objects(self) -> tuple[int, int]:
        """How many objects share their cell with an earlier one, before augmentation, and how many there are."""
        total = sum(len(labels) for _, labels in self.objects)
        return total - sum(int(encode(*pair, self._config.grid)[..., 0].sum()) for pair in self.objects), total

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        # The last batch is filled up from the start, since a graph takes one shape.
        order = np.resize(rng.permutation(len(self.objects)), (self.count, self._config.batch_size))
        for indices in team.deal(order, rng):
            batch, objects = self.draw(rng, indices)
            yield batch | {
                "targets": torch.from_numpy(np.stack([encode(*pair, self._config.grid) for pair in objects]))
            }

    def draw(self, rng: np.random.Generator, indices: np.ndarray) -> tuple[Batch, list[tuple[np.ndarray, np.ndarray]]]:
        """Images with a random view of each, and their boxes and labels as that view shows them."""
        augment, count = self._config.augment, len(indices)
        signs = np.where(rng.random((count, 2)) < (0.5 * augment.flips, 0.5 * augment.turns), -1, 1)
        signs[:, 0] *= signs[:, 1]  # Upside down is a half turn, not a mirroring.
        extents = signs * (1 + augment.scale * rng.uniform(-1, 1, (count, 2)))
        shifts = augment.shift * rng.uniform(-1, 1, (count, 2))
        objects = []
        for index, extent, shift in zip(indices, extents, shifts, strict=True):
            boxes, labels = self.objects[index]
            whole = transform(boxes, np.column_stack([np.diag(1 / extent), 0.5 - (0.5 + shift) / extent]))
            visible = intersect(whole, (0, 0, 1, 1))
            kept = areas(visible) >= _LEAST_VISIBLE * areas(whole)
            objects.append((visible[kept], labels[kept]))
        views = np.concatenate([extents[:, None] * np.eye(2), 2 * shifts[..., None]], 2)
        return {"images": self._store.take(indices), "views": torch.from_numpy(views.astype(np.float32))}, objects


def apply_views(batch: Batch, augment: YoloAugment) -> Tensor:
    images = batch["images"].permute(0, 3, 1, 2).float() - FILL  # So that what lies outside becomes FILL.
    grid = functional.affine_grid(batch["views"], list(images.shape), align_corners=False)
    return jitter_colour(functional.grid_sample(images, grid, align_corners=False) + FILL, augment)
