"""Training batches for masks: where each crop lies, and how it is turned."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from common import team
from common.card import NO_CLASS
from common.data.imagery import FILL
from common.data.store import Piece, Store
from common.masks.settings import MaskTrainSettings
from common.training.augment import canvas_side, draw_views
from common.training.task import Batch

_MOST_POINTS = 2_000_000


class CropBatches:
    """Crops around random labelled points; those of rare classes are drawn more often."""

    def __init__(self, store: Store, class_count: int, settings: MaskTrainSettings) -> None:
        self._store, self._settings = store, settings
        step = max(2, math.ceil(math.sqrt(store.pixel_count / _MOST_POINTS)))
        parts = []
        for index in range(len(store)):
            labels = store[index][step // 2 :: step, step // 2 :: step, -1]
            rows, columns = np.nonzero(labels != NO_CLASS)
            places = np.column_stack([columns, rows]) * step + step // 2
            parts.append(np.column_stack([labels[rows, columns], np.full(len(rows), index), places]).astype(np.int32))
        points = np.concatenate(parts)
        self._points = points[np.argsort(points[:, 0], kind="stable"), 1:]
        self._counts = np.bincount(points[:, 0], minlength=class_count)
        self.shares = self._counts / max(len(points), 1)
        crops = len(points) * (step * settings.zoom / settings.crop_size) ** 2
        self.count = math.ceil((settings.crops_per_epoch or max(crops, len(store))) / settings.batch_size)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        settings, size = self._settings, self._settings.batch_size
        chances = np.where(self.shares > 0, self.shares ** (1 - settings.rare_boost), 0)
        starts = self._counts.cumsum() - self._counts
        for _ in team.deal(np.arange(self.count), rng):
            classes = rng.choice(len(chances), size, p=chances / chances.sum())
            points = self._points[starts[classes] + rng.integers(self._counts[classes])]
            views = draw_views(rng, size, settings.augment, settings.augment.any_angle) / settings.zoom
            reach = settings.crop_size / 2 * np.hypot(*views[:, 0].T)[:, None]
            # The point stays in the crop without being its centre, and the crop stays mostly on the image.
            extents = self._store.shapes[points[:, 0]][:, 1::-1]
            margins = np.minimum(reach * (0.9 if settings.augment.any_angle else 1), extents / 2)
            centres = (points[:, 1:] + reach * rng.uniform(-0.7, 0.7, (size, 2))).clip(margins, extents - margins)
            side = canvas_side(views, settings.crop_size)
            corners = (side // 2 - centres.round().astype(int)).tolist()
            pieces = [
                Piece(n, image, corners[n][0], corners[n][1], (0, 0, side, side))
                for n, image in enumerate(points[:, 0].tolist())
            ]
            yield {
                "canvases": self._store.compose(pieces, size, side, FILL, last_fill=NO_CLASS),
                "views": torch.from_numpy(views.astype(np.float32)),
            }
