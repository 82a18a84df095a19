"""The flips and turns that test-time augmentation averages over."""

from typing import NamedTuple

import numpy as np

from common.card import ModelCard


class View(NamedTuple):
    """One of the eight flips and turns: mirror left to right, mirror top to bottom, then swap the axes."""

    mirror_x: bool = False
    mirror_y: bool = False
    transpose: bool = False

    def apply(self, tiles: np.ndarray) -> np.ndarray:
        tiles = tiles[:, :: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return np.ascontiguousarray(tiles.swapaxes(1, 2) if self.transpose else tiles)


def views_of(card: ModelCard) -> list[View]:
    """Those of the eight that are valid for the model, the plain one first."""

    def valid(view: View) -> bool:
        mirrors = sum(view) % 2
        turns = view.mirror_y or view.transpose
        fits = card.quarter_turns or not view.transpose
        return fits and (card.flips or not mirrors) and (card.turns or not turns)

    return list(filter(valid, (View(*map(bool, bits)) for bits in np.ndindex(2, 2, 2))))
