"""Scoring a box model on labelled images, and the pictures of its report."""

from collections.abc import Sequence

import numpy as np

from common.boxes import Detections
from common.card import Category
from common.data.labels.dataset import LabelledImage
from common.data.store import Store
from common.display.draw import draw_boxes, sheet, shrink, with_legend
from common.display.report import Evaluation, Picture, Section
from common.scoring.coco import CONFIDENCES, CocoScores
from common.scoring.evidence import Part

_EXAMPLES = 4


def evaluate_boxes(
    truths: Sequence[LabelledImage], found: Sequence[Detections], classes: Sequence[Category], images: Store
) -> Evaluation:
    coco = CocoScores(truths, found, len(classes))
    columns = {"ap50": coco.ap50, "ap50_95": coco.ap, "precision": coco.precision, "recall": coco.recall}
    per_class = {
        category.name: {"id": category.id, "boxes": int(coco.boxes[index])}
        | {name: float(values[index]) if coco.present[index] else None for name, values in columns.items()}
        for index, category in enumerate(classes)
    }
    scores = {name.replace("ap", "map"): coco.mean(values) for name, values in columns.items()}

    def example(index: int, f1: float) -> Picture:
        pixels, scale = shrink(images[index], 640)
        truth, own = truths[index], found[index][found[index].scores >= coco.confidence]
        pair = [
            draw_boxes(pixels, truth.boxes * scale, truth.labels, classes),
            draw_boxes(pixels, own.boxes * scale, own.labels, classes, own.scores),
        ]
        shown = [classes[label] for label in np.union1d(truth.labels, own.labels)]
        caption = f"F1 {f1:.2f}, {len(truth.boxes)} labelled, {len(own)} found: {truth.name}"
        return Picture(with_legend(sheet(pair, 2), shown), caption)

    def sections() -> list[Section]:
        from common.display.plots import class_curves, confusion_matrix

        present = [category for category, has_boxes in zip(classes, coco.present, strict=True) if has_boxes]
        curves = [
            class_curves(
                np.linspace(0, 1, 101), coco.precision_by_recall[coco.present], present, ("recall", "precision")
            ),
            class_curves(CONFIDENCES, coco.f1_by_confidence[coco.present], present, ("score floor", "F1")),
        ]
        # Among equals, the image with more objects says more.
        ranked = sorted(
            coco.image_f1().items(), key=lambda pair: (-pair[1], len(truths[pair[0]].boxes) * (0.5 - pair[1]))
        )
        matrix = confusion_matrix(coco.confusion(), [*(category.name for category in classes), "(nothing)"])
        floor = f"a score floor of {coco.confidence}, which has the best mean F1"
        pairs = "Labels are on the left, detections on the right."
        return [
            Section(
                "Precision, recall and F1", curves, f"At IoU 0.5. The table's precision and recall are at {floor}."
            ),
            Section("Confusion", [matrix], f"Shares of each row, at IoU 0.5 and {floor}."),
            Section("Best images", [example(*pair) for pair in ranked[:_EXAMPLES]], pairs),
            Section("Worst images", [example(*pair) for pair in ranked[::-1][:_EXAMPLES]], pairs),
        ]

    evidence: dict[str, Part] = {"coco": coco.ranking, "boxes": coco.tally}
    names, details = [truth.name for truth in truths], {"confidence": coco.confidence, "images": len(truths)}
    return Evaluation(scores, per_class, sections, names, evidence, coco.thresholds(), details)
