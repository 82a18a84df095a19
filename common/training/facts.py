"""What a model card records about the training data."""

from typing import Any

from common.data.imagery import Reading
from common.data.store import Store
from common.settings.data import LabelSettings
from common.settings.training import TiledTrainSettings


def reading_facts(reading: Reading, settings: LabelSettings) -> dict[str, Any]:
    """The card's fields that say how the training files were read."""
    return {
        "bands": reading.bands or "rgb",
        "band_count": reading.band_count,
        "stretch": reading.deep_stretch or None,
        "labelling": settings.labelling(),
    }


def imagery_facts(store: Store, reading: Reading, settings: TiledTrainSettings) -> dict[str, Any]:
    """The card's fields that follow from the training images and settings."""
    sizes = [size for size in store.pixel_sizes if size]
    return (
        settings.model_dump(include={"zoom", "tile_size", "overlap", "val_fraction"})
        | reading_facts(reading, settings)
        | ({"bands": "grey"} if store.grey and not reading.bands else {})
        | {"pixel_size": (min(sizes), max(sizes)) if len(sizes) == len(store) else None}
    )
