"""Drawing boxes and masks on images."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from common.card import Category
from common.files import atomic


def palette(classes: Sequence[Category]) -> np.ndarray:
    """A colour for every byte: the classes' own, and black for the rest."""
    table = np.zeros((256, 3), np.uint8)
    table[: len(classes)] = [category.rgb for category in classes]
    return table


def shrink(pixels: np.ndarray, longest: int) -> tuple[np.ndarray, float]:
    """The first three bands, at most this large, and their scale."""
    scale = min(1.0, longest / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    step = max(1, int(0.25 / scale))  # A whole scene need not be read.
    return cv2.resize(np.ascontiguousarray(pixels[::step, ::step, :3]), size, interpolation=cv2.INTER_AREA), scale


def draw_boxes(
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[Category],
    scores: np.ndarray | None = None,
) -> np.ndarray:
    picture = np.array(pixels, order="C")
    font, size = cv2.FONT_HERSHEY_SIMPLEX, 0.38
    for index in reversed(range(len(boxes))):
        left, top, right, bottom = boxes[index].round().astype(int).tolist()
        category = classes[labels[index]]
        roomy = min(right - left, bottom - top) > 24
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), category.rgb, 1 + roomy)
        text = category.name + ("" if scores is None else f" {scores[index]:.2f}")
        (width, height), _ = cv2.getTextSize(text, font, size, 1)
        if roomy and width < 1.2 * (right - left):  # On a small object the label would hide it.
            cv2.rectangle(picture, (left, top), (left + width + 2, top + height + 4), category.rgb, -1)
            cv2.putText(picture, text, (left + 1, top + height + 1), font, size, (0, 0, 0), 1, cv2.LINE_AA)
    return picture


def draw_mask(pixels: np.ndarray, labels: np.ndarray, classes: Sequence[Category]) -> np.ndarray:
    """Tint the pixels of every class but the background."""
    tinted = np.zeros(256, bool)
    tinted[: len(classes)] = [not category.is_background for category in classes]
    blend = cv2.addWeighted(np.ascontiguousarray(pixels), 0.5, palette(classes)[labels], 0.5, 0)
    return np.where(tinted[labels][..., None], blend, pixels)


def with_legend(picture: np.ndarray, classes: Sequence[Category]) -> np.ndarray:
    """The picture over a strip that names the colours."""
    font, size, line = cv2.FONT_HERSHEY_SIMPLEX, 0.45, 20
    places, x, y = [], 6, 0
    for category in classes:
        width = cv2.getTextSize(category.name, font, size, 1)[0][0] + 30
        x, y = (6, y + line) if x > 6 and x + width > picture.shape[1] else (x, y)
        places.append((x, y))
        x += width
    strip = np.full((y + line + 4, picture.shape[1], 3), 255, np.uint8)
    for category, (x, y) in zip(classes, places, strict=True):
        cv2.rectangle(strip, (x, y + 6), (x + 12, y + 18), category.rgb, -1)
        cv2.putText(strip, category.name, (x + 17, y + 17), font, size, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([picture, strip])


def with_caption(picture: np.ndarray, text: str) -> np.ndarray:
    strip = np.full((20, picture.shape[1], 3), 255, np.uint8)
    cv2.putText(strip, text, (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([picture, strip])


def sheet(pictures: Sequence[np.ndarray], columns: int, gap: int = 4) -> np.ndarray:
    height, width = (max(picture.shape[axis] for picture in pictures) + gap for axis in (0, 1))
    canvas = np.full((-(-len(pictures) // columns) * height - gap, columns * width - gap, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        canvas[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return canvas


def save_picture(path: Path, pixels: np.ndarray) -> None:
    with atomic(path) as scratch:
        Image.fromarray(pixels).save(scratch, quality=90, subsampling=0, compress_level=1)
