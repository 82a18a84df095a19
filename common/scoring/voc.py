"""Pascal VOC's average precision, in its 2007 (11-point) and later (area) forms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.boxes import Detections, iou
from common.data.labels.dataset import LabelledImage
from common.display.report import Evaluation


class VocPrecision(NamedTuple):
    eleven_point: float
    area: float


def voc_precision(
    truths: Sequence[LabelledImage], found: Sequence[Detections], label: int, iou_limit: float = 0.5
) -> VocPrecision | None:
    """One class's average precision, or None if it has no truth that counts."""
    scores, hits, positives = [], [], 0
    for truth, detections in zip(truths, found, strict=True):
        boxes, difficult = truth.boxes[truth.labels == label], truth.crowd[truth.labels == label]
        positives += int((~difficult).sum())
        own = detections[detections.labels == label]
        own = own[np.argsort(-own.scores, kind="stable")]
        hit, counted = np.zeros(len(own), bool), np.ones(len(own), bool)
        if len(boxes) and len(own):
            # A detection takes its best truth even if that is used up, and is then false.
            overlaps = iou(own.boxes[:, None], boxes)
            best, close = overlaps.argmax(1), overlaps.max(1) > iou_limit
            counted = ~(close & difficult[best])
            hit[np.flatnonzero(close)[np.unique(best[close], return_index=True)[1]]] = True
        scores.append(own.scores[counted])
        hits.append(hit[counted])
    if not positives:
        return None
    true = np.concatenate(hits)[np.argsort(-np.concatenate(scores), kind="stable")].cumsum()
    envelope = np.maximum.accumulate((true / np.arange(1, len(true) + 1))[::-1])[::-1]
    levels = np.searchsorted(true * 10, np.arange(11) * positives)
    return VocPrecision(
        float(np.append(envelope, 0)[levels].mean()), float(np.diff(true, prepend=0) @ envelope / positives)
    )


def add_voc_scores(evaluation: Evaluation, truths: Sequence[LabelledImage], found: Sequence[Detections]) -> None:
    results = [voc_precision(truths, found, label) for label in range(len(evaluation.per_class))]
    for row, result in zip(evaluation.per_class.values(), results, strict=True):
        row |= {"voc07_ap": result and result.eleven_point, "voc12_ap": result and result.area}
    eleven_point, area = np.mean([result for result in results if result] or [VocPrecision(0, 0)], 0).tolist()
    evaluation.scores |= {"voc07_map": eleven_point, "voc12_map": area}
