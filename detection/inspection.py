"""What `overflight inspect` finds in a data set of boxes."""

from pathlib import Path

import numpy as np

from common.boxes import areas, centres, sizes
from common.card import Category
from common.data.decode import inside, window_of
from common.data.faults import fault
from common.data.imagery import Reading, Scene
from common.data.labels.dataset import LabelledImage, true_counts
from common.data.labels.decode import check_boxes, check_size
from common.data.labels.formats import read_boxes
from common.display.draw import draw_boxes, shrink, with_legend
from common.display.plots import box_sizes, class_bars
from common.display.report import Picture, Section
from common.display.table import Table
from common.inspection.findings import Findings, check_leaks, look_at_each, samples, spread
from common.inspection.imagery import around, read_through, reading_for
from common.settings.inspection import InspectSettings


def examine(root: Path, settings: InspectSettings) -> Findings:
    dataset = read_boxes(root, settings)
    classes, images = dataset.classes, [image for own in dataset.splits.values() for image in own]
    notes = [f"Training: {repair}" for repair in check_boxes(images, settings.clip_boxes)]
    reading = reading_for(images, settings, root)

    def look(image: LabelledImage) -> np.ndarray:
        if empty := int((areas(image.boxes) == 0).sum()):
            fault(image.path, "empty box", f"{image.path} has {empty} box(es) of no area. Training leaves them out.")
        if twice := len(image.boxes) - len(np.unique(np.column_stack([image.labels, image.boxes]), axis=0)):
            fault(image.path, "repeated box", f"{image.path} has {twice} box(es) twice. Remove the second of each.")
        with Scene(image.path, reading) as scene:
            check_size(image, scene)
            return read_through(scene)

    seen = look_at_each(dataset.splits, lambda image: image.path, look)
    check_leaks(seen)
    counts = {split: true_counts(own, len(classes)) for split, own in dataset.splits.items() if own}
    sides, labels = (
        sizes(np.concatenate([item.boxes for item in images])),
        np.concatenate([item.labels for item in images]),
    )
    table: Table = {}
    for label, category in enumerate(classes):
        own = np.sqrt(sides[labels == label].prod(1))
        row = {f"{split} boxes": int(count[:, label].sum()) for split, count in counts.items()}
        row["images"] = sum(int(np.count_nonzero(count[:, label])) for count in counts.values())
        table[category.name] = (
            {"id": category.id}
            | row
            | {
                f"{name} px": round(np.percentile(own, share)) if len(own) else None
                for name, share in (("least", 0), ("median", 50), ("most", 100))
            }
        )
    plots = [
        class_bars({split: count.sum(0) for split, count in counts.items()}, classes, "boxes"),
        box_sizes(sides, labels, classes),
    ]
    sound = [image for pairs in seen.values() for image, _ in pairs]
    shown = [sound[index] for index in spread(true_counts(sound, len(classes)) > 0)] if sound else []
    rarity = np.bincount(labels)
    sections = [
        Section("Counts and sizes", plots),
        samples([_draw(image, reading, classes, rarity) for image in shown]),
    ]
    return Findings({split: len(own) for split, own in dataset.splits.items()}, table, sections, notes)


def _draw(image: LabelledImage, reading: Reading, classes: list[Category], rarity: np.ndarray) -> Picture:
    with Scene(image.path, reading) as scene:
        rect = around(centres(image.boxes)[rarity[image.labels].argmin()] if len(image.boxes) else (0, 0), scene)
        pixels = scene.read(window_of(rect))[0]
    if (counted := inside(image.area, rect)) is not None:
        pixels[~counted] //= 3
    small, scale = shrink(pixels, 640)
    picture = draw_boxes(small, (image.boxes - rect[:2] * 2) * scale, image.labels, classes)
    return Picture(with_legend(picture, [classes[label] for label in np.unique(image.labels)]), image.name)
