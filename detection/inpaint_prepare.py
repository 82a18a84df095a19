"""Staging empty ground of the training images for an image generator."""

import hashlib
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from common.boxes import centres, sizes
from common.data.decode import is_gap
from common.display.draw import save_picture
from common.errors import UserError, refuse_unknown_classes
from common.files import new_folder, write_text
from common.tiling import Rect
from common.training.box_data import BoxData, load_box_data
from detection.config import PrepareSettings, TrainConfig
from detection.paste import free_place

REGIONS_FILE = "regions.json"
_TRIES_A_REGION = 40


class Region(BaseModel):
    name: str
    """Of its files in images and masks."""
    source: str
    window: Rect
    """The staged part of the source."""
    box: Rect
    """Within the window."""
    digest: str
    """Of the staged pixels."""


class Staging(BaseModel):
    settings: PrepareSettings
    regions: list[Region]


def load_source(settings: PrepareSettings) -> BoxData:
    data = load_box_data(
        TrainConfig(model="", **settings.model_dump(include=set(TrainConfig.model_fields))), "detection"
    )
    if data.reading.band_count != 3 or data.reading.bands:
        raise UserError(f"{data.root} is not plain red, green and blue, which is all that image generators paint.")
    return data


def digest_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16]


def prepare(settings: PrepareSettings) -> None:
    data = load_source(settings)
    names = [category.name for category in data.classes]
    refuse_unknown_classes("--class", [settings.class_name], names)
    real = np.concatenate(
        [sizes(image.boxes[image.labels == names.index(settings.class_name)]) for image in data.train]
    )
    if not len(real):
        raise UserError(f'The training images hold no "{settings.class_name}" to take sizes from. Label one first.')
    rng = np.random.default_rng(settings.seed)
    regions: list[Region] = []
    taken = [image.boxes for image in data.train]
    with new_folder(settings.out) as folder:
        for index in np.resize(rng.permutation(len(taken)), settings.count * _TRIES_A_REGION).tolist():
            image = data.train[index]
            size = np.maximum(rng.permutation(rng.choice(real)) * rng.uniform(0.9, 1.1), 4).round().astype(int)
            box = free_place(rng, size, (0, 0, *image.size), taken[index])
            if box is None:
                continue
            extent = np.minimum(np.maximum(settings.window, 2 * size), image.size).astype(int)
            corner = (centres(box) - extent / 2).clip(0, image.size - extent).astype(int)
            window, inside = (
                Rect(*corner.tolist(), *(corner + extent).tolist()),
                Rect(*(box - np.tile(corner, 2)).tolist()),
            )
            pixels = data.store[index][window.slices]
            if not np.ptp(pixels[inside.slices], (0, 1)).any() or (
                data.store.gaps[index] and is_gap(pixels[inside.slices]).any()
            ):
                continue
            taken[index] = np.vstack([taken[index], box])
            name = f"{len(regions) + 1:04d}_{Path(image.name).stem[:60]}"
            mask = np.zeros(pixels.shape[:2], np.uint8)
            mask[inside.slices] = 255
            save_picture(folder / "images" / f"{name}.png", pixels)
            save_picture(folder / "masks" / f"{name}.png", mask)
            regions.append(Region(name=name, source=image.name, window=window, box=inside, digest=digest_of(pixels)))
            if len(regions) == settings.count:
                break
        if not regions:
            raise UserError(f'The training images have no empty ground as large as a "{settings.class_name}".')
        prompt = f"{settings.class_name}, seen from directly above in an aerial photo, filling the masked area"
        write_text(folder / "prompt.txt", f"{settings.prompt or prompt}\n")
        source = settings.model_copy(
            update={
                "data": str(data.root.resolve()),
                "labels": [path.resolve() for path in settings.labels],
                "labelled_area": settings.labelled_area and settings.labelled_area.resolve(),
            }
        )
        write_text(folder / REGIONS_FILE, Staging(settings=source, regions=regions).model_dump_json(indent=1))
        (folder / "results").mkdir()
    print(
        f"Staged {len(regions)} of {settings.count} regions in {settings.out}. Have a generator paint the white part "
        f"of each mask with prompt.txt, save its images in {settings.out / 'results'} under the same names, and merge."
    )
