"""COCO's scores, from hotcoco, with no cap on the detections of an image."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from common.boxes import Detections, to_xywh
from common.data.labels.dataset import LabelledImage, true_counts
from common.scoring.evidence import Ranking, Tally

CONFIDENCES = np.linspace(0, 1, 201)[1:-1]
_BOXES_FOR_OWN_FLOOR = 10
# A barely trained model has its best F1 at a floor that would flood a map.
_LOWEST_FLOOR = 0.1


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
        self._true = true_counts(truths, class_count)
        self.boxes = self._true.sum(0)
        self.present = self.boxes > 0

        self._at_all = evaluation = self._evaluate()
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
        best = _best_floor(self.f1_by_confidence[self.present].sum(0))
        self.confidence = round(float(CONFIDENCES[best]), 3)
        """The score floor with the best mean F1, at which `precision` and `recall` are taken."""
        self.precision = true[:, best] / np.maximum(claimed[:, best], 1)
        self.recall = true[:, best] / np.maximum(self.boxes, 1)

    def mean(self, per_class: np.ndarray) -> float:
        return float(per_class[self.present].mean()) if self.present.any() else 0.0

    def confusion(self) -> np.ndarray:
        """Truths by detections at `confidence`; the last row and column are the background."""
        return np.asarray(self._at_half.confusion_matrix(0.5, self._most, self.confidence)["matrix"], np.int64)

    def thresholds(self) -> list[float]:
        """Each class's score floor: that of its best F1, drawn towards the common one if it has few boxes."""
        own = np.array([CONFIDENCES[_best_floor(f1)] if f1.any() else self.confidence for f1 in self.f1_by_confidence])
        trust = self.boxes / (self.boxes + _BOXES_FOR_OWN_FLOOR)
        floors = (trust * own + (1 - trust) * self.confidence).clip(min=_LOWEST_FLOOR)
        return [round(float(floor), 3) for floor in floors]

    def tally(self) -> Tally:
        """Of the detections at `confidence`."""
        right, claimed = np.zeros((2, *self._true.shape), np.int64)
        for match in self._matches:
            scores, hits = _counted(match)
            kept, cell = scores >= self.confidence, (match["image_id"], match["category_id"])
            right[cell], claimed[cell] = hits[kept].sum(), kept.sum()
        return Tally(right, self._true, claimed)

    def image_f1(self) -> dict[int, float]:
        """F1 at `confidence` of each image that has a truth or a detection."""
        tally = self.tally()
        right, totals = tally.right.sum(1), (tally.true + tally.claimed).sum(1)
        return {int(image): float(2 * right[image] / totals[image]) for image in np.flatnonzero(totals)}

    def ranking(self) -> Ranking:
        matches = [match for match in self._at_all.eval_imgs if match and match["dtScores"]]
        counts = [len(match["dtScores"]) for match in matches]
        images, labels = (np.repeat([match[key] for match in matches], counts) for key in ("image_id", "category_id"))
        outcomes = [np.where(match["dtIgnore"], -1, match["dtMatched"]) for match in matches]
        order = np.lexsort((images, [-score for match in matches for score in match["dtScores"]]))
        merged = np.hstack([np.empty((10, 0)), *outcomes]).astype(np.int8)
        return Ranking(images[order].astype(np.int32), labels[order].astype(np.int32), merged[:, order], self._true)

    def _evaluate(self, iou_limits: list[float] | None = None) -> hotcoco.COCOeval:
        evaluation = hotcoco.COCOeval(self._truth, self._found, "bbox")
        evaluation.params.max_dets = [self._most]
        evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, 1e18]], ["all"]
        if iou_limits:
            evaluation.params.iou_thrs = iou_limits
        evaluation.evaluate()
        return evaluation


def _best_floor(f1: np.ndarray) -> int:
    ties = np.flatnonzero(f1 == f1.max())
    return int(ties[len(ties) // 2])


def _counted(match: dict[str, list]) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the detections that did not fall on a crowd, and whether each was right."""
    counted = ~np.array(match["dtIgnore"][0], bool)
    return np.array(match["dtScores"])[counted], np.array(match["dtMatched"][0], bool)[counted]
