"""Decoding labelled images into the store, and checking them against their labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from common.boxes import areas, intersect
from common.card import Category
from common.data.imagery import Reading, Scene, with_companions
from common.data.labels.dataset import BoxDataset, LabelledImage
from common.data.store import Decoded, Store, content_key
from common.errors import UserError, some


def decode_images(images: Sequence[LabelledImage], reading: Reading, size: tuple[int, int] | None = None) -> Store:
    """With a `size` (height, width), every image is resized to it."""

    def decode(image: LabelledImage) -> list[Decoded]:
        with Scene(image.path, reading) as scene:
            width, height = scene.grid.width, scene.grid.height
            if image.size != (width, height):
                turned = " Photos are turned as their EXIF tag says; remove it if the labels ignore it."
                raise UserError(
                    f"{image.path} is {width}x{height}, but its labels are for {image.size[0]}x{image.size[1]}. "
                    f"Use the image that was labelled.{turned if image.size == (height, width) else ''}"
                )
            return [Decoded(scene.read(shape=size)[0], scene.pixel_size, scene.grey)]

    recipe = reading, size, [image.size for image in images]
    return Store.build(content_key(with_companions(image.path for image in images), recipe), images, decode)


def learnable(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The images with their boxes cut to the frame, without crowds and boxes of no area."""
    result, empty = [], 0
    for image in images:
        boxes = intersect(image.boxes, (0, 0, *image.size))
        has_area = areas(boxes) > 0
        if (outside := (areas(image.boxes) > 0) & ~has_area).any():
            raise UserError(
                f"{image.path} is {image.size[0]}x{image.size[1]} and has a box wholly outside it, with corners "
                f"{image.boxes[outside][0].round(1).tolist()}. Mend or remove that label."
            )
        empty += int((~has_area).sum())
        kept = has_area & ~image.crowd
        result.append(replace(image, boxes=boxes[kept], labels=image.labels[kept], crowd=image.crowd[kept]))
    if empty:
        print(f"Left out {empty} training box(es) of no area.")
    return result


def relabel(
    dataset: BoxDataset, images: Sequence[LabelledImage], known: Sequence[Category]
) -> tuple[list[LabelledImage], list[Category]]:
    """Number the labels as a model does, by name. Classes that it lacks come last, and count as missed."""
    names = [category.name for category in known]
    unknown = [category for category in dataset.classes if category.name not in names]
    if len(unknown) == len(dataset.classes):
        raise UserError(
            f"The model knows {some(names)}, and {dataset.root} has {some(category.name for category in unknown)}. "
            "Classes are matched by name: use the data that it was trained for."
        )
    names += [category.name for category in unknown]
    positions = np.array([names.index(category.name) for category in dataset.classes])
    return [replace(image, labels=positions[image.labels]) for image in images], [*known, *unknown]
