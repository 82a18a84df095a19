"""Decoding labelled images into the store, and checking them against their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import shapely

from common.boxes import areas, centres, intersect
from common.cache import content_key
from common.card import Category
from common.data.decode import Decoded, decode_frame, frame_of, gap_shares, window_of
from common.data.faults import fault
from common.data.imagery import ANY_VALUES, Reading, Scene, with_companions
from common.data.labels.dataset import BoxDataset, LabelledImage
from common.data.store import Store
from common.errors import UserError, some
from common.tiling import Rect

# Formats count pixels from 0 or from 1, and tools round.
_HARMLESS_OVERSHOOT = 2.0


def decode_images(images: Sequence[LabelledImage], reading: Reading, size: tuple[int, int] | None = None) -> Store:
    """With a `size` (height, width), every image is resized to it."""

    def decode(image: LabelledImage) -> Iterator[Decoded]:
        with Scene(image.path, reading) as scene:
            check_size(image, scene)
            frame = frame_of(image.area, image.size)
            if size is None:
                yield from decode_frame(scene, frame, image.area)
            elif image.area is None or image.area.covers(shapely.box(*frame)):
                yield Decoded(scene.read(window_of(frame), size)[0], scene.pixel_size, scene.grey)
            else:
                raise UserError(
                    f"Only a part of {image.path} is for training, and this task takes images whole. Use detection."
                )

    recipe = reading, size, [(image.size, image.part) for image in images]
    return Store.build(content_key(with_companions(image.path for image in images), recipe), images, decode)


def check_size(image: LabelledImage, scene: Scene) -> None:
    width, height = scene.grid.width, scene.grid.height
    if image.size != (width, height):
        turned = " Photos are turned as their EXIF tag says; remove it if the labels ignore it."
        fault(
            image.path,
            "size mismatch",
            f"{image.path} is {width}x{height}, but its labels are for {image.size[0]}x{image.size[1]}. "
            f"Use the image that was labelled.{turned if image.size == (height, width) else ''}",
        )


def check_boxes(images: Sequence[LabelledImage], clip_any: bool) -> list[str]:
    """Refuse boxes that lie outside their image, and say what `learnable` repairs."""
    boxes, owners, frames = _stacked(images)
    overshoot = np.abs(boxes - boxes.clip(0, frames[:, [2, 3, 2, 3]])).max(1, initial=0)
    shown = areas(intersect(boxes, frames)) > 0
    wrong = (areas(boxes) > 0) & (overshoot > _HARMLESS_OVERSHOOT) & (not clip_any)
    for index in np.flatnonzero(wrong)[np.unique(owners[wrong], return_index=True)[1]]:
        image = images[owners[index]]
        fault(
            image.path,
            "box outside",
            f"{image.path} is {image.size[0]}x{image.size[1]} and has a box {overshoot[index]:.0f} px outside it, "
            f"with corners {boxes[index].round(1).tolist()}. Mend that label, or cut all with --clip-boxes.",
        )
    cut, empty = int((shown & ~wrong & (overshoot > 1e-3)).sum()), int((~shown & ~wrong).sum())
    return [f"Cut {cut:,} box(es) to their image."] * bool(cut) + [f"Left out {empty:,} box(es) of no area."] * bool(
        empty
    )


def _stacked(images: Sequence[LabelledImage]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the boxes, and for each the position and the frame of its image."""
    owners = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])
    frames = np.array([(0, 0, *image.size) for image in images]).reshape(-1, 4)
    return np.concatenate([np.empty((0, 4)), *(image.boxes for image in images)]), owners, frames[owners]


def as_stored(images: Sequence[LabelledImage], store: Store) -> list[LabelledImage]:
    """The labels of the stored part of each image. An object that is mostly not shown counts neither way."""
    result = []
    for index, image in enumerate(images):
        if image.area is not None:
            frame = frame_of(image.area, image.size)
            boxes = intersect(image.boxes, frame) - frame[:2] * 2
            crowd = image.crowd | (areas(boxes) < 0.5 * areas(image.boxes))
            image = replace(image, size=(frame.width, frame.height), boxes=boxes, crowd=crowd).only(areas(boxes) > 0)
        if store.gaps[index]:
            hidden = gap_shares(store[index], image.boxes)
            image = replace(image, crowd=image.crowd | (hidden > 0.5)).only(hidden < 1)
        result.append(image)
    return result


def learnable(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The images with their boxes cut to the frame, without crowds and boxes of no area."""
    boxes, owners, frames = _stacked(images)
    cut = intersect(boxes, frames)
    changed = (cut != boxes).any(1) | (areas(cut) == 0) | np.concatenate([image.crowd for image in images])
    result = list(images)
    for index in np.unique(owners[changed]):
        image = replace(images[index], boxes=cut[slice(*np.searchsorted(owners, (index, index + 1)))])
        result[index] = image.only((areas(image.boxes) > 0) & ~image.crowd)
    return result


def whole_images(splits: Mapping[str, list[LabelledImage]]) -> dict[str, list[LabelledImage]]:
    """For a network that takes each image whole, and so is split by file."""
    return {split: [replace(image, divisible=False) for image in images] for split, images in splits.items()}


def box_census(image: LabelledImage, rects: list[Rect]) -> tuple[np.ndarray, np.ndarray]:
    shapes, points = shapely.box(*np.array(rects).T), centres(image.boxes)
    pixels = shapely.area(shapes if image.area is None else shapely.intersection(shapes, image.area))
    counted = ~image.crowd if image.area is None else ~image.crowd & shapely.contains_xy(image.area, points)
    within = (counted & ((points >= rect[:2]) & (points < rect[2:])).all(1) for rect in rects)
    counts = [np.bincount(image.labels[own], minlength=image.labels.max(initial=0) + 1) for own in within]
    if len(rects) > 1:  # A scene's collar is no ground to validate on.
        with Scene(image.path, ANY_VALUES) as scene:
            masks = (scene.read_values(window_of(rect), (8, 8), True)[1] for rect in rects if scene.may_have_gaps)
            pixels = pixels * ([1 if valid is None else valid.mean() for valid in masks] or 1)
    return pixels, np.array(counts)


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
