"""What `overflight inspect` finds in a data set of masks."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from common.card import Category
from common.data.decode import frame_of, window_of
from common.data.faults import checking
from common.data.imagery import Reading, Scene
from common.display.draw import draw_mask, sheet, shrink, with_legend
from common.display.plots import class_bars
from common.display.report import Picture, Section
from common.display.table import Table
from common.inspection.findings import Findings, check_leaks, look_at_each, samples, spread
from common.inspection.imagery import around, read_through, reading_for
from common.masks.coding import Coding
from common.masks.data import mask_census, open_labels
from common.masks.samples import Sample
from common.settings.inspection import InspectSettings


def examine_masks(
    root: Path, splits: Mapping[str, list[Sample]], classes: list[Category], coding: Coding, settings: InspectSettings
) -> Findings:
    reading = reading_for([sample for own in splits.values() for sample in own], settings, root)

    def look(sample: Sample) -> tuple[np.ndarray, np.ndarray | None]:
        with Scene(sample.path, reading) as scene:
            small, size = read_through(scene), (scene.grid.width, scene.grid.height)
        with checking(sample.label_files[0] if sample.label_files else sample.path, "bad mask"):
            rects = [rect for _, rect in sample.windows] or [frame_of(sample.area, size)]
            return small, mask_census(coding, sample, rects)[1].sum(0)[: len(classes)]
        return small, None

    seen = look_at_each(splits, lambda sample: sample.path, look)
    check_leaks({split: [(sample, small) for sample, (small, _) in pairs] for split, pairs in seen.items()})
    sound = [(split, sample, own) for split, pairs in seen.items() for sample, (_, own) in pairs if own is not None]
    pixels = np.array([own for _, _, own in sound], np.int64).reshape(-1, len(classes))
    counts = {split: pixels[[own == split for own, _, _ in sound]].sum(0) for split in splits}
    table: Table = {
        category.name: {"id": category.id, "images": int(np.count_nonzero(pixels[:, label]))}
        | {f"{split} pixels": int(own[label]) for split, own in counts.items()}
        | {"share": float(pixels[:, label].sum() / max(pixels.sum(), 1))}
        for label, category in enumerate(classes)
    }
    pictures = [_draw(sound[index][1], reading, classes, coding) for index in spread(pixels > 0)]
    sections = [Section("Counts", [class_bars(counts, classes, "pixels")] if sound else []), samples(pictures)]
    return Findings({split: sum(len(sample.names) for sample in own) for split, own in splits.items()}, table, sections)


def _draw(sample: Sample, reading: Reading, classes: list[Category], coding: Coding) -> Picture:
    with Scene(sample.path, reading) as scene, open_labels(sample, coding, scene.grid) as labels:
        rect = around(sample.focus or (scene.grid.width / 2, scene.grid.height / 2), scene)
        pixels = scene.read(window_of(rect))[0][..., :3]
        panels = [shrink(panel, 480)[0] for panel in (pixels, draw_mask(pixels, labels(rect), classes))]
    return Picture(with_legend(sheet(panels, 2), classes), sample.name)
