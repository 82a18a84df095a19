"""Which of a file's bands a model takes, and in what order."""

from collections.abc import Sequence

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from common.errors import UserError

RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


def find_alpha(dataset: DatasetReader, wanted: Sequence[int]) -> int | None:
    """The alpha band, unless it is infrared under that tag: true alpha is fully opaque wherever there is data."""
    if ColorInterp.alpha not in dataset.colorinterp:
        return None
    band: int = dataset.colorinterp.index(ColorInterp.alpha) + 1
    if band in wanted:
        return None
    if dataset.driver in ("PNG", "WEBP"):
        return band
    sample = dataset.read(band, out_shape=(16, 16))
    opaque = np.isin(sample[sample > 0], (255, 32767, 65535))
    return band if not opaque.size or opaque.mean() > 0.5 else None


def colour_bands(dataset: DatasetReader) -> list[int]:
    """Red, green and blue, if the file says which they are."""
    described = [(text or "").lower() for text in dataset.descriptions]
    if all(colour.name in described for colour in RGB):
        return [described.index(colour.name) + 1 for colour in RGB]
    if all(colour in dataset.colorinterp for colour in RGB):
        return [dataset.colorinterp.index(colour) + 1 for colour in RGB]
    return []


def choose_bands(
    dataset: DatasetReader, name: str, numbers: Sequence[int], count: int | None, alpha: int | None
) -> list[int]:
    """The given `numbers`, or else the colours and then the rest in order: `count` of them, or all."""
    if numbers:
        if max(numbers) > dataset.count:
            raise UserError(f"{name} has {dataset.count} band(s), so it has no band {max(numbers)}. Change --bands.")
        return list(numbers)
    colours = colour_bands(dataset)
    bands = colours + [band for band in dataset.indexes if band not in (*colours, alpha)]
    if count in (None, len(bands)) or (count == 3 and len(bands) == 1):
        return bands
    if count == 3 and colours:
        return colours
    assert count is not None
    example = " ".join(map(str, range(1, min(count, len(bands)) + 1)))
    if len(bands) > count:
        raise UserError(
            f"{name} has {len(bands)} bands, and the model takes {count}. Name them, as in --bands {example}."
        )
    raise UserError(
        f"{name} has {len(bands)} band(s), and the model takes {count}. Use images with the same bands, "
        f"or train on those that all have, as in --bands {example}."
    )
