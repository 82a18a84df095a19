"""COCO's scores, from hotcoco, with no cap on the detections of an image."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from common.boxes import Detections, to_xywh
from common.data.labels.dataset import LabelledImage

CONFIDENCES = np.linspace(0, 1, 201)[1:-1]


class CocoScores:
    """Arrays have a row for each class; `present` marks those with a truth, which are the ones that means cover."""

    def __init__(self, truths: Sequence[LabelledImage], found: Sequence[Detections], class_count: int) -> None:
        counts = [len(truth.boxes) for truth in truths]
        labels, crowd = (np.concatenate([getattr(truth, name) for truth in truths]) for name in ("labels", "crowd"))
        self._truth = hotcoco.COCO.from_arrays(
            [{"id": id, "width": truth.size[0], "height": truth.size[1]} for id, truth in enumerate(truths)],
            [{"id": id, "name": str(id)} for id in range(class_count)],
            np.repeat(np.arange(len(truths)), counts),
            labels,
            to_xywh(np.concatenate([truth.boxes for truth in truths])),
            iscrowd=crowd,
        )
        merged = Detections.concatenate(found)
        image_ids = np.repeat(np.arange(len(found)), [len(part) for part in found])
        self._found = self._truth.load_res(
            np.column_stack([image_ids, to_xywh(merged.boxes), merged.scores, merged.labels])
        )
        self._most = max([1, *map(len, found)])
        self.boxes = np.bincount(labels[~crowd], minlength=class_count)
        self.present = self.boxes > 0

        evaluation = self._evaluate()
        evaluation.accumulate()
        assert evaluation.eval is not None
        precision = np.asarray(evaluation.eval["precision"])[..., 0, 0].clip(min=0)  # [IoU, recall, class]
        self.precision_by_recall = precision[0].T
        self.ap50, self.ap75, self.ap = precision[0].mean(0), precision[5].mean(0), precision.mean((0, 1))

        self._at_half = self._evaluate([0.5])
        self._matches = [match for match in self._at_half.eval_imgs if match]
        true, claimed = np.zeros((2, class_count, len(CONFIDENCES) + 1))
        for match in self._matches:
            scores, hits = _counted(match)
            steps = np.searchsorted(CONFIDENCES, scores, "right")
            np.add.at(claimed[match["category_id"]], steps, 1)
            np.add.at(true[match["category_id"]], steps, hits)
        true, claimed = (counts[:, ::-1].cumsum(1)[:, -2::-1] for counts in (true, claimed))
        self.f1_by_confidence = 2 * true / np.maximum(claimed + self.boxes[:, None], 1)
        mean_f1 = self.f1_by_confidence[self.present].sum(0)
        ties = np.flatnonzero(mean_f1 == mean_f1.max())
        best = ties[len(ties) // 2]
        self.confidence = round(float(CONFIDENCES[best]), 3)
        """The score floor with the best mean F1, at which `precision` and `recall` are taken."""
        self.precision = true[:, best] / np.maximum(claimed[:, best], 1)
        self.recall = true[:, best] / np.maximum(self.boxes, 1)

    def mean(self, per_class: np.ndarray) -> float:
        return float(per_class[self.present].mean()) if self.present.any() else 0.0

    def confusion(self) -> np.ndarray:
        """Truths by detections at `confidence`; the last row and column are the background."""
        return np.asarray(self._at_half.confusion_matrix(0.5, self._most, self.confidence)["matrix"], np.int64)

    def image_f1(self) -> dict[int, float]:
        """F1 at `confidence` of each image that has a truth or a detection."""
        totals: dict[int, np.ndarray] = {}
        for match in self._matches:
            scores, hits = _counted(match)
            kept = scores >= self.confidence
            counts = 2 * hits[kept].sum(), kept.sum() + match["gtIgnore"].count(False)
            totals[match["image_id"]] = totals.get(match["image_id"], np.zeros(2)) + counts
        return {image: float(true / total) for image, (true, total) in totals.items() if total}

    def _evaluate(self, iou_limits: list[float] | None = None) -> hotcoco.COCOeval:
        evaluation = hotcoco.COCOeval(self._truth, self._found, "bbox")
        evaluation.params.max_dets = [self._most]
        evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, 1e18]], ["all"]
        if iou_limits:
            evaluation.params.iou_thrs = iou_limits
        evaluation.evaluate()
        return evaluation


def _counted(match: dict[str, list]) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the detections that did not fall on a crowd, and whether each was right."""
    counted = ~np.array(match["dtIgnore"][0], bool)
    return np.array(match["dtScores"])[counted], np.array(match["dtMatched"][0], bool)[counted]
