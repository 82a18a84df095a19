"""Pascal VOC's average precision, in its 2007 (11-point) and later (area) forms."""

from collections.abc import Sequence

import numpy as np

from common.boxes import Detections, iou
from common.data.labels.dataset import LabelledImage, true_counts
from common.display.report import Evaluation
from common.scoring.evidence import Ranking


def voc_ranking(
    truths: Sequence[LabelledImage], found: Sequence[Detections], class_count: int, iou_limit: float = 0.5
) -> Ranking:
    ranked = [own[np.argsort(-own.scores, kind="stable")] for own in found]
    outcomes = [np.zeros(len(own), np.int8) for own in ranked]
    for truth, detections, outcome in zip(truths, ranked, outcomes, strict=True):
        for label in np.intersect1d(truth.labels, detections.labels):
            own, theirs = np.flatnonzero(detections.labels == label), truth.labels == label
            # A detection takes its best truth even if that is used up, and is then false.
            overlaps = iou(detections.boxes[own, None], truth.boxes[theirs])
            close = overlaps.max(1) > iou_limit
            own, best = own[close], overlaps.argmax(1)[close]
            outcome[own[np.unique(best, return_index=True)[1]]] = 1
            outcome[own[truth.crowd[theirs][best]]] = -1
    merged = Detections.concatenate(ranked)
    order = np.argsort(-merged.scores, kind="stable")
    images = np.repeat(np.arange(len(found)), [len(own) for own in found])
    return Ranking(
        images[order], merged.labels[order], np.concatenate(outcomes)[None, order], true_counts(truths, class_count)
    )


def voc_precision(ranking: Ranking, labels: Sequence[int]) -> tuple[float | None, float | None]:
    """The 11-point and the area form over these classes, or None if they have no truth that counts."""
    scores = ranking.scores(np.ones((1, len(ranking.true))), np.array(labels))
    return (None, None) if np.isnan(scores["area"][0]) else (float(scores["eleven_point"][0]), float(scores["area"][0]))


def add_voc_scores(evaluation: Evaluation, truths: Sequence[LabelledImage], found: Sequence[Detections]) -> None:
    ranking = voc_ranking(truths, found, len(evaluation.per_class))
    for label, row in enumerate(evaluation.per_class.values()):
        row["voc07_ap"], row["voc12_ap"] = voc_precision(ranking, [label])
    eleven_point, area = voc_precision(ranking, range(len(evaluation.per_class)))
    evaluation.scores |= {"voc07_map": eleven_point or 0.0, "voc12_map": area or 0.0}
    evaluation.evidence["voc"] = lambda: ranking
