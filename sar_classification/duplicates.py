"""A validation split that keeps near-duplicate chips on one side.

Chips of one scene repeat its speckle, so a random split scores a model on what it has memorised.
"""

import numpy as np
from scipy import fft, sparse

from common.cache import content_key, remembered
from common.data.store import Store
from common.errors import UserError

_SAME_SCENE = 0.75
_FREQUENCIES = 10
_BLOCK = 256


def fingerprints(store: Store) -> np.ndarray:
    """Unit vectors of each chip's spectrum, which a small shift or another gain hardly changes."""
    side = int(store.shapes[0, 0])
    window = np.outer(*[np.hanning(side)] * 2).astype(np.float32)
    # The lowest frequencies are the target's outline, which every chip of a class has.
    rows, columns = np.meshgrid(*[np.arange(2, min(2 * _FREQUENCIES + 2, side // 2), 2)] * 2)
    parts = []
    for start in range(0, len(store), 4096):
        chips = store.take(np.arange(start, min(start + 4096, len(store))))[..., 0].numpy().astype(np.float32)
        spectra = np.sqrt(np.abs(fft.rfft2((chips - chips.mean((1, 2), keepdims=True)) * window)))
        part = np.hstack([spectra[:, sign * rows.ravel(), columns.ravel()] for sign in (1, -1)])
        parts.append(part / part.mean(1, keepdims=True).clip(min=1e-6))
    prints = np.concatenate(parts)
    prints = (prints - prints.mean(0)) / prints.std(0).clip(min=1e-6)
    unit: np.ndarray = prints / np.linalg.norm(prints, axis=1, keepdims=True).clip(min=1e-6)
    return unit


def scene_groups(store: Store, labels: np.ndarray) -> np.ndarray:
    """A number for each chip, shared by all of a class that a chain of near-duplicates links."""

    def link() -> list[int]:
        prints, groups = fingerprints(store), np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            groups[members] = members[_link(prints[members])]
        return list(map(int, groups))

    return np.array(remembered("duplicates", content_key([], (store.key, labels.tobytes())), link))


def _link(prints: np.ndarray) -> np.ndarray:
    count = len(prints)
    groups = np.arange(count)
    for start in range(0, count, _BLOCK):
        rows, columns = np.nonzero(prints[start : start + _BLOCK] @ prints[start:].T > _SAME_SCENE)
        first, second = groups[rows + start], groups[columns + start]
        if (apart := first != second).any():
            graph = sparse.coo_array((np.ones(apart.sum()), (first[apart], second[apart])), shape=(count, count))
            groups = sparse.csgraph.connected_components(graph, directed=False)[1][groups]
    return groups


def hold_out_scenes(store: Store, labels: np.ndarray, origins: np.ndarray, fraction: float) -> np.ndarray:
    """Which chips to validate on: whole groups, about `fraction` of each class, and never all of one."""
    # Offline copies join their original's group, however different they look.
    count = len(labels)
    edges = np.tile(np.arange(count), 2), np.concatenate([scene_groups(store, labels) + count, origins])
    graph = sparse.coo_array((np.ones(2 * count), edges), shape=(2 * count, 2 * count))
    groups = sparse.csgraph.connected_components(graph, directed=False)[1][:count]
    held, rng = np.zeros(count, bool), np.random.default_rng(0)
    for label in np.unique(labels):
        names, sizes = np.unique(groups[labels == label], return_counts=True)
        room = max(round(fraction * sizes.sum()), sizes.min())
        chosen: list[int] = []
        for index in rng.permutation(len(names)):
            if sizes[index] <= room and len(chosen) + 1 < len(names):
                room -= sizes[index]
                chosen.append(names[index])
        held |= np.isin(groups, chosen)
    if not held.any():
        raise UserError(
            "Each class's chips are all near-duplicates of one another, so none can be held out. Add a val folder."
        )
    sizes = np.bincount(groups)
    print(
        f"There is no validation split, so {held.sum():,} of {count:,} chips are held out. "
        f"{sizes[sizes > 1].sum():,} chips are near-duplicates, in {(sizes > 1).sum():,} groups; "
        "each group stays on one side."
    )
    return held
