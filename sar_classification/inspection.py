"""What `overflight inspect` finds in a data set of chips."""

from collections import Counter
from pathlib import Path

import numpy as np

from common.data.faults import fault
from common.data.labels.dataset import categories, ordered_classes
from common.display.draw import sheet
from common.display.plots import class_bars
from common.display.report import Picture, Section
from common.display.table import Table
from common.inspection.findings import Findings, look_at_each, samples
from common.settings.inspection import InspectSettings
from sar_classification.chips import decode_chips, fit_reading, read_values
from sar_classification.duplicates import scene_groups
from sar_classification.labels import read_splits

_SIDE = 64


def examine(root: Path, settings: InspectSettings) -> Findings:
    splits = read_splits(root)
    seen = look_at_each(splits, lambda chip: chip.path, lambda chip: read_values(chip.path).shape)
    rows = [(split, chip, shape) for split, pairs in seen.items() for chip, shape in pairs]
    names, ids = ordered_classes({chip.label for _, chip, _ in rows})
    labels, paths = np.array([names.index(chip.label) for _, chip, _ in rows]), [chip.path for _, chip, _ in rows]
    store = decode_chips(paths, fit_reading(paths, _SIDE, settings.stretch))
    groups, owners = scene_groups(store, labels), np.array([split for split, _, _ in rows])
    trained = {groups[index]: paths[index] for index in np.flatnonzero(owners == "train")}
    for index in np.flatnonzero(owners != "train"):
        if twin := trained.get(groups[index]):
            fault(paths[index], "duplicate", f"{paths[index]} looks like the training chip {twin}. Keep only one.")
    counts = {split: np.bincount(labels[owners == split], minlength=len(names)) for split in splits}
    table: Table = {}
    pictures = []
    for label, name in enumerate(names):
        own = np.flatnonzero(labels == label)
        height, width = Counter(rows[index][2] for index in own).most_common(1)[0][0]
        table[name] = {f"{split} chips": int(count[label]) for split, count in counts.items()}
        table[name] |= {"distinct scenes": len(set(groups[own])), "usual size": f"{width}x{height}"}
        chips = [store[index].repeat(3, 2) for index in own[:: -(-len(own) // 8)]]
        pictures.append(Picture(sheet(chips, 8), name))
    sections = [
        Section("Counts", [class_bars(counts, categories(zip(ids, names, strict=True)), "chips")]),
        samples(pictures),
    ]
    return Findings({split: len(chips) for split, chips in splits.items()}, table, sections)
