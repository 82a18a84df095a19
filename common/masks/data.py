"""Images with their masks in the store, and the crops that training draws from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch

from common import team
from common.cache import content_key
from common.card import NO_CLASS, Category
from common.data.decode import Decoded, all_of, decode_frame, frame_of, inside, strips, window_of
from common.data.imagery import ANY_VALUES, FILL, Reading, Scene, open_raster, with_companions
from common.data.partition import Partition, partition
from common.data.reading import fit_reading
from common.data.store import Piece, Store
from common.errors import UserError
from common.geo import Grid
from common.masks.coding import Coding, read_mask_part
from common.masks.samples import Drawing, Sample
from common.masks.settings import MaskTrainSettings
from common.tiling import Rect
from common.training.augment import canvas_side, draw_views
from common.training.task import Batch

_MOST_POINTS = 2_000_000


@dataclass
class MaskData:
    root: Path
    classes: list[Category]
    coding: Coding
    reading: Reading
    parts: Partition[Sample]
    extra: Sequence[tuple[Sample, Coding]] = ()
    """More training images, from sets with codings of their own."""

    @classmethod
    def of(
        cls,
        root: Path,
        splits: Mapping[str, list[Sample]],
        classes: list[Category],
        coding: Coding,
        settings: MaskTrainSettings,
    ) -> Self:
        parts = partition(splits, partial(mask_census, coding), root, settings.val_fraction, settings.weights)
        return cls(root, classes, coding, fit_reading(parts.train, settings, root), parts)

    def decode_train(self) -> Store:
        return decode_samples([*((sample, self.coding) for sample in self.parts.train), *self.extra], self.reading)

    def decode_val(self) -> Store:
        return decode_samples([(sample, self.coding) for sample in self.parts.val], self.reading)


@contextmanager
def open_labels(sample: Sample, coding: Coding, grid: Grid) -> Iterator[Callable[[Rect], np.ndarray]]:
    """A way to read any part of a sample's labels."""
    mask = sample.mask
    if isinstance(mask, Drawing):
        yield partial(coding.draw, mask)
        return
    with closing(open_raster(mask)) as dataset:
        if dataset.shape != (grid.height, grid.width):
            raise UserError(
                f"{mask} is {dataset.width}x{dataset.height}, and its image {sample.path} is "
                f"{grid.width}x{grid.height}. They must be one size."
            )
        yield lambda rect: coding.decode(read_mask_part(dataset, mask, rect), mask)


def decode_samples(samples: Sequence[tuple[Sample, Coding]], reading: Reading) -> Store:
    def decode(pair: tuple[Sample, Coding]) -> Iterator[Decoded]:
        sample, coding = pair
        with Scene(sample.path, reading) as scene, open_labels(sample, coding, scene.grid) as labels:
            whole = frame_of(sample.area, (scene.grid.width, scene.grid.height))
            for frame in [rect for _, rect in sample.windows] or [whole]:
                yield from (_scaled(part, sample.scale) for part in decode_frame(scene, frame, sample.area, labels))

    files = with_companions(path for sample, _ in samples for path in (sample.path, *sample.label_files))
    recipe = reading, [(sample.part, sample.label_digest(), sample.scale, coding) for sample, coding in samples]
    return Store.build(content_key(files, recipe), samples, decode)


def _scaled(part: Decoded, scale: float) -> Decoded:
    if scale == 1:
        return part
    size = [max(round(side * scale), 1) for side in part.pixels.shape[1::-1]]
    *bands, labels = cv2.split(part.pixels)
    resized = [cv2.resize(band, size, interpolation=cv2.INTER_AREA) for band in bands]
    resized.append(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return part._replace(pixels=np.dstack(resized), pixel_size=part.pixel_size and part.pixel_size / scale)


def mask_census(coding: Coding, sample: Sample, rects: list[Rect]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.zeros((len(rects), 256))
    with Scene(sample.path, ANY_VALUES) as scene, open_labels(sample, coding, scene.grid) as labels:
        for row, rect in zip(counts, rects, strict=True):
            for strip in strips(rect):
                valid = scene.read_values(window_of(strip))[1] if scene.may_have_gaps else None
                counted = all_of(valid, inside(sample.area, strip))
                mask = None if counted is None else counted.view(np.uint8)
                row += cv2.calcHist([labels(strip)], [0], mask, [256], [0, 256]).ravel()
    return counts[:, :NO_CLASS].sum(1), counts[:, :NO_CLASS]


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
