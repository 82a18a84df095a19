"""Class probabilities of chips, averaged over views and models."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from common.card import ModelCard
from common.inference.arrays import on_host
from common.inference.backends import Backend
from common.inference.views import View, views_of
from common.settings.running import ModelOptions
from common.threads import ordered_map
from sar_classification.chips import ChipReading, one_band, read_values

BATCH = 128
_SHIFT = 2


def card_reading(card: ModelCard, options: ModelOptions) -> ChipReading:
    assert card.input_size is not None
    if options.stretch:
        return ChipReading(card.input_size[0], options.stretch, given=True)
    facts = card.chip_reading or {}
    return ChipReading(
        card.input_size[0],
        card.stretch[0] if card.stretch else None,
        facts.get("decibels", False),
        facts.get("given", False),
    )


class ChipPredictor:
    def __init__(self, card: ModelCard, backends: Sequence[Backend], options: ModelOptions) -> None:
        self.card, self.backends, self.reading = card, backends, card_reading(card, options)
        self._views = [(view, (0, 0)) for view in (views_of(card) if options.tta else [View()])]
        # A model that was not trained on flips and turns gets shifted crops as its views.
        shift = min(_SHIFT, (self.reading.side - card.architecture["crop_size"]) // 2)
        if options.tta and len(self._views) < 8 and shift:
            self._views += [(View(), (down, across)) for down in (-shift, shift) for across in (-shift, shift)]

    def read(self, source: Path | np.ndarray) -> np.ndarray:
        if isinstance(source, Path):
            return self.reading.chip(read_values(source), source)
        return self.reading.chip(one_band(source, "The array"), "The array")

    def predict(self, source: str | Path | np.ndarray) -> np.ndarray:
        """Each class's probability for a file or an `[H, W]` array."""
        probabilities: np.ndarray = self._classify(
            self.read(Path(source) if isinstance(source, str) else source)[None, ..., None]
        )[0]
        return probabilities

    def stream(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """`[N, classes]` for each batch of uint8 `[N, S, S, 1]` chips."""
        return ordered_map(self._classify, batches, min(backend.workers for backend in self.backends))

    def _classify(self, chips: np.ndarray) -> np.ndarray:
        opinions = []
        for view, shift in self._views:
            seen = np.roll(view.apply(chips), shift, (1, 2))
            for backend in self.backends:
                parts = [seen] if backend.batch_pixels else seen[:, None]
                opinions.append(np.concatenate([on_host(backend(part)) for part in parts]))
        mean: np.ndarray = np.mean(opinions, 0)
        return mean
