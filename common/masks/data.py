"""Images with their masks in the store, and the crops that training draws from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from common.card import NO_CLASS, Category
from common.data.imagery import FILL, Reading, Scene, with_companions
from common.data.store import Decoded, Piece, Store, content_key
from common.errors import UserError
from common.masks.coding import Coding
from common.masks.samples import Sample
from common.masks.settings import MaskTrainSettings
from common.training.augment import canvas_side, draw_views
from common.training.task import Batch

_MOST_POINTS = 2_000_000


@dataclass
class MaskData:
    root: Path
    classes: list[Category]
    coding: Coding
    train: list[Sample]
    val: list[Sample]
    extra: Sequence[tuple[Sample, Coding]] = ()
    """More training images, from sets with codings of their own."""

    def decode_train(self, reading: Reading) -> Store:
        return decode_samples([*((sample, self.coding) for sample in self.train), *self.extra], reading)

    def decode_val(self, reading: Reading) -> Store:
        return decode_samples([(sample, self.coding) for sample in self.val], reading)


def decode_samples(samples: Sequence[tuple[Sample, Coding]], reading: Reading) -> Store:
    def decode(pair: tuple[Sample, Coding]) -> list[Decoded]:
        sample, coding = pair
        with Scene(sample.image, reading) as scene:
            pixels, valid = scene.read()
        labels = coding.decode(sample.mask)
        if labels.shape != pixels.shape[:2]:
            sizes = ["x".join(map(str, array.shape[1::-1])) for array in (labels, pixels)]
            raise UserError(
                f"{sample.mask} is {sizes[0]}, and its image {sample.image} is {sizes[1]}. They must be one size."
            )
        if valid is not None:
            labels[~valid] = NO_CLASS
        if sample.scale != 1:
            pixels = cv2.resize(pixels, None, fx=sample.scale, fy=sample.scale, interpolation=cv2.INTER_AREA)
            labels = cv2.resize(labels, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        parts = [rect.slices for _, rect in sample.windows] or [np.s_[:, :]]
        metres = scene.pixel_size and scene.pixel_size / sample.scale
        return [Decoded(np.dstack([pixels[part], labels[part]]), metres, scene.grey) for part in parts]

    files = with_companions(path for sample, _ in samples for path in (sample.image, sample.mask))
    recipe = reading, [(sample.windows, sample.scale, coding) for sample, coding in samples]
    return Store.build(content_key(files, recipe), samples, decode)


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
        for _ in range(self.count):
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
