"""What a model card records about the training images, and how it applies to other images."""

from typing import Any

from common.card import ModelCard
from common.data.imagery import Reading
from common.data.store import Store
from common.settings import ImagerySettings, TiledTrainSettings


def training_reading(settings: ImagerySettings) -> Reading:
    return Reading(settings.bands, None, settings.pixel_size, deep_stretch=settings.stretch)


def prediction_reading(card: ModelCard, settings: ImagerySettings) -> Reading:
    bands = settings.bands or (card.bands if isinstance(card.bands, tuple) else None)
    return Reading(bands, settings.stretch, settings.pixel_size, deep_stretch=card.stretch)


def imagery_facts(store: Store, settings: TiledTrainSettings) -> dict[str, Any]:
    """The card's fields that follow from the training images and settings."""
    sizes = [size for size in store.pixel_sizes if size]
    return settings.model_dump(include={"stretch", "zoom", "tile_size", "overlap", "val_fraction"}) | {
        "bands": settings.bands or ("grey" if store.grey else "rgb"),
        "pixel_size": (min(sizes), max(sizes)) if len(sizes) == len(store) else None,
    }
