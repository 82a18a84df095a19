"""The bands and the stretch that images are read with: fitted in training, and applied from a model card."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from common.card import ModelCard
from common.data.decode import all_of, frame_of, inside
from common.data.imagery import ANY_VALUES, Reading, Scene
from common.data.splits import Labelled
from common.errors import UserError
from common.files import read_json, write_text
from common.settings.data import ImagerySettings
from common.tiling import Rect

_STRETCH_FILE = "stretch.json"
_SAMPLED_IMAGES = 48
_SAMPLED_WINDOWS = 96
_WINDOW = 64
_PERCENTILES = (0.5, 99.5)


def fit_reading(images: Sequence[Labelled], settings: ImagerySettings, root: Path, most_bands: int = 255) -> Reading:
    """The bands that the training images have in common, and for deep ones a stretch of each band."""
    sample = [images[index] for index in np.unique(np.linspace(0, len(images) - 1, _SAMPLED_IMAGES).astype(int))]
    reading = replace(ANY_VALUES, bands=settings.bands or (), pixel_size=settings.pixel_size)
    counts, kinds = set(), {}
    for image in sample:
        with Scene(image.path, reading) as scene:
            counts.add(3 if scene.band_count == 1 else scene.band_count)
            kinds[scene.dtype] = image.path
    reading = replace(reading, band_count=min(*counts, most_bands))
    deep = {kind: path for kind, path in kinds.items() if kind != "uint8"}
    stretch: Sequence[Sequence[float]] = []
    if settings.stretch:
        stretch = [settings.stretch]
    elif (root / _STRETCH_FILE).is_file():
        stretch = read_json(root / _STRETCH_FILE)
    elif len({kind.startswith("float") for kind in deep}) > 1:
        listed = " and ".join(f"{path} is {kind}" for kind, path in deep.items())
        raise UserError(f"{listed}, so their values may differ in unit. Convert them alike, or give --stretch.")
    elif deep:
        stretch = _fit_stretch(sample, reading)
        print("Fitted each band's stretch:", ", ".join(f"{low:.5g} to {high:.5g}" for low, high in stretch))
    if reading.band_count != 3:
        print(f"The model takes {reading.band_count} bands; --bands chooses others.")
    return replace(reading, deep_stretch=tuple((low, high) for low, high in stretch))


def _fit_stretch(images: Sequence[Labelled], reading: Reading) -> list[tuple[float, float]]:
    """From windows at random, since reading all of a scene would take as long as decoding it."""
    rng, parts = np.random.default_rng(0), []
    for image in images:
        with Scene(image.path, reading) as scene:
            frame = frame_of(image.area, (scene.grid.width, scene.grid.height))
            size = np.minimum(_WINDOW, (frame.width, frame.height))
            points = rng.uniform(frame[:2], frame[2:], (20_000, 2))
            points = points if image.area is None else points[shapely.contains_xy(image.area, points)]
            corners = (points - size / 2).clip(frame[:2], frame[2:] - size).astype(int)
            wanted = max(_SAMPLED_WINDOWS // len(images), 4) * (scene.dtype != "uint8")
            for left, top in corners[: 10 * wanted].tolist():
                values, valid = scene.read_values(Window(left, top, *size))
                valid = all_of(valid, inside(image.area, Rect(left, top, *np.add(size, (left, top)).tolist())))
                values = np.where(values == scene.nodata, np.nan, values)  # One band may have holes of its own.
                parts.append(values.reshape(-1, values.shape[2]) if valid is None else values[valid])
                if len(parts[-1]) and not (wanted := wanted - 1):
                    break
    if not sum(map(len, parts)):
        raise UserError(f"{images[0].path} and the other training images hold nearly no data. Give --stretch LOW HIGH.")
    pixels = np.concatenate(parts).astype(np.float64)
    low, high = np.nanpercentile(pixels, _PERCENTILES, 0)
    # A band that is nearly all one value keeps its few others.
    low, high = np.where(high > low, (low, high), np.nan_to_num([np.nanmin(pixels, 0), np.nanmax(pixels, 0)]))
    return list(zip(low.tolist(), np.where(high > low, high, low + 1).tolist(), strict=True))


def keep_stretch(reading: Reading, folder: Path) -> None:
    """Copies are 8-bit, and a model that learns from them must still take images like their originals."""
    if reading.deep_stretch:
        write_text(folder / _STRETCH_FILE, json.dumps(reading.deep_stretch))


def prediction_reading(card: ModelCard, settings: ImagerySettings) -> Reading:
    bands = settings.bands or (card.bands if isinstance(card.bands, tuple) else ())
    if bands and len(bands) != card.band_count and (len(bands), card.band_count) != (1, 3):
        raise UserError(f"The model takes {card.band_count} bands, and --bands names {len(bands)}.")
    return Reading(bands, card.band_count, settings.stretch, settings.pixel_size, tuple(card.stretch or ()))
