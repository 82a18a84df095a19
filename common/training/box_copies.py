"""Writing a data set of boxes with more training images."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from common.data.copies import copy_suffix, save_copy
from common.data.labels.dataset import BoxDataset, LabelledImage
from common.data.reading import keep_stretch
from common.data.splits import copy_ending, mark_like
from common.data.store import Store
from common.threads import ordered_map
from common.training.box_data import BoxData

Copy = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Pixels, boxes and labels."""


def stage_copies(
    data: BoxData, counts: Sequence[int], make: Callable[[int, int], Copy], staging: Path, workers: int = 1
) -> list[LabelledImage]:
    """Save this many copies of each training image. `make` takes an image's position and a copy's number."""
    jobs = [(index, number + 1) for index, count in enumerate(counts) for number in range(count)]

    def save(job: tuple[int, int]) -> LabelledImage:
        index, number = job
        source, gaps, (pixels, boxes, labels) = data.train[index], data.store.gaps[index], make(index, number)
        name = Path(source.name).with_suffix(copy_ending(number) + copy_suffix(source.path, pixels, gaps))
        resized = data.store[index].shape[1::-1] != source.size
        path = staging / f"{index}-{number}{name.suffix}"
        save_copy(path, pixels, None if resized else data.store.pixel_sizes[index], gaps)
        size = pixels.shape[1], pixels.shape[0]
        return LabelledImage(path, name.as_posix(), 0, size, boxes, labels, np.zeros(len(labels), bool))

    return list(tqdm(ordered_map(save, jobs, workers), "augmenting", len(jobs), leave=False, disable=None))


def write_set(
    data: BoxData, added: Sequence[LabelledImage], folder: Path, writer: Callable[[BoxDataset, Path], None]
) -> None:
    """A part of a file becomes a file of its own."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as staging:

        def as_file(store: Store, index: int, image: LabelledImage) -> LabelledImage:
            if image.area is None:
                return image
            path = Path(staging, f"{store.key}-{index}.tif")
            save_copy(path, store[index], store.pixel_sizes[index], store.gaps[index])
            return replace(image, path=path, name=Path(image.name).with_suffix(".tif").as_posix(), area=None)

        train = [as_file(data.store, *pair) for pair in enumerate(data.train)]
        train += [replace(image, id=id) for id, image in enumerate(added, max(own.id for own in train) + 1)]
        splits = {"train": train, "val": [as_file(data.val_store, *pair) for pair in enumerate(data.val)]}
        if test := [image for image in data.test if image.area is None]:
            splits["test"] = test
        writer(BoxDataset(folder, data.classes, splits, ""), folder)
    mark_like(data.root, folder)
    keep_stretch(data.reading, folder)
    print(
        f"{len(data.train):,} training images became {len(train):,}; the {len(data.val):,} to validate are unchanged."
    )
