"""Training batches for detection: which images go where on each canvas, and where their boxes end up."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from common.boxes import areas, intersect, sizes, to_centred, transform
from common.data.imagery import FILL
from common.data.labels.dataset import LabelledImage
from common.data.store import Piece, Store
from common.training.augment import canvas_side, draw_views
from common.training.task import Batch
from detection.config import TrainConfig

# Less of an object than this is background; the parts that tile borders leave in prediction are larger.
_LEAST_VISIBLE = 0.2
_LEAST_SIDE = 2


class BoxBatches:
    """Images keep their own scale, so a large one gives as many crops an epoch as it holds."""

    def __init__(self, images: Sequence[LabelledImage], store: Store, config: TrainConfig) -> None:
        self._images, self._store, self._config = images, store, config
        crops = np.maximum(store.shapes[:, :2].prod(1) * (config.zoom / config.crop_size) ** 2, 1)
        self.count = math.ceil(crops.sum() / config.batch_size)
        weights = crops * repeat_factors(images, config.repeat_below)
        self._shares = weights / weights.sum()

    def epoch(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        augment = self._config.augment
        draws = self.count * self._config.batch_size
        # Evenly spaced draws give each image its due in every epoch.
        order = np.searchsorted(self._shares.cumsum(), (np.arange(draws) + rng.random()) / draws)
        order = rng.permutation(order.clip(max=len(self._shares) - 1)).reshape(self.count, -1)
        for leaders in order:
            partners = rng.choice(order.ravel(), (len(leaders), 3))
            mosaics = rng.random(len(leaders)) < augment.mosaic * (progress < augment.mosaic_until)
            groups = [
                [first, *rest] if mosaic else [first]
                for first, rest, mosaic in zip(leaders, partners, mosaics, strict=True)
            ]
            yield self._batch(rng, groups)

    def _batch(self, rng: np.random.Generator, groups: list[list[int]]) -> Batch:
        crop = self._config.crop_size
        views = draw_views(rng, len(groups), self._config.augment) / self._config.zoom
        side = canvas_side(views, crop)
        pieces, targets = [], []
        for canvas, (group, view) in enumerate(zip(groups, views, strict=True)):
            seen = canvas_side(view[None], crop)
            placed = self._place(rng, canvas, group, (side - seen) // 2, (side + seen) // 2)
            pieces += placed
            inverse = np.linalg.inv(view)
            to_crop = np.column_stack([inverse, crop / 2 - inverse @ (side / 2, side / 2)])
            images = [self._images[piece.image] for piece in placed]
            whole = np.concatenate(
                [image.boxes + (piece.x, piece.y) * 2 for image, piece in zip(images, placed, strict=True)]
            )
            bounds = np.repeat([piece.bounds for piece in placed], [len(image.boxes) for image in images], 0)
            whole = transform(whole, to_crop)
            visible = intersect(intersect(whole, transform(bounds, to_crop)), (0, 0, crop, crop))
            kept = (areas(visible) >= _LEAST_VISIBLE * areas(whole)) & (
                sizes(visible).min(1, initial=crop) >= _LEAST_SIDE
            )
            labels = np.concatenate([image.labels for image in images])
            targets.append(np.column_stack([np.full(len(labels), canvas), labels, to_centred(visible) / crop])[kept])
        return {
            "canvases": self._store.compose(pieces, len(groups), side, FILL),
            "views": torch.from_numpy(views.astype(np.float32)),
            # A row a box: its crop, its class, and its centre and size as fractions of the crop.
            "targets": torch.from_numpy(np.concatenate(targets).astype(np.float32)),
        }

    def _place(self, rng: np.random.Generator, canvas: int, group: list[int], low: int, high: int) -> list[Piece]:
        """Fill the square from `low` to `high` with one image, or with four around a random point."""
        cells = [(low, low, high, high)]
        if len(group) == 4:
            x, y = (low + (high - low) * rng.uniform(0.25, 0.75, 2)).astype(int).tolist()
            cells = [(low, low, x, y), (x, low, high, y), (low, y, x, high), (x, y, high, high)]
        pieces = []
        for index, cell in zip(group, cells, strict=True):
            slack = np.subtract(cell[2:], cell[:2]) - self._images[index].size
            # Draws pile up at both ends, or an image's edges would be seen far less often than its middle.
            overshoot = np.subtract(cell[2:], cell[:2]) / 2 / np.maximum(np.abs(slack), 1)
            along = rng.uniform(-overshoot, 1 + overshoot).clip(0, 1)
            x, y = (cell[:2] + slack * along).round().astype(int).tolist()
            pieces.append(Piece(canvas, int(index), x, y, cell))
        return pieces


def repeat_factors(images: Sequence[LabelledImage], threshold: float) -> np.ndarray:
    """Repeat-factor sampling: an image is drawn sqrt(threshold / share) times as often, for its rarest class."""
    held = [np.unique(image.labels) for image in images]
    shares = np.bincount(np.concatenate(held)) / len(images)
    return np.array([np.sqrt(threshold / shares[labels]).max(initial=1) for labels in held])
