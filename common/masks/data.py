"""Images with their masks in the store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from common.cache import content_key
from common.card import NO_CLASS, Category
from common.data.decode import Decoded, all_of, decode_frame, frame_of, inside, strips, window_of
from common.data.imagery import ANY_VALUES, Reading, Scene, open_raster, with_companions
from common.data.partition import Partition, partition
from common.data.reading import fit_reading
from common.data.store import Store
from common.errors import UserError
from common.geo import Grid
from common.masks.coding import Coding, read_mask_part
from common.masks.samples import Drawing, Sample
from common.masks.settings import MaskTrainSettings
from common.tiling import Rect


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
