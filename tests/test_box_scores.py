import json
from pathlib import Path

import numpy as np
import pytest

from common.boxes import Detections, from_xywh, fuse, suppress
from common.data.labels.dataset import LabelledImage
from common.scoring.coco import CocoScores
from common.scoring.voc import voc_precision, voc_ranking
from tests.helpers import real_data


def truth(boxes, labels=None, crowd=None):
    count = len(boxes)
    labels, crowd = np.array(labels or [0] * count, int), np.array(crowd or [0] * count, bool)
    return LabelledImage(Path(), "", 0, (1000, 1000), np.array(boxes, float).reshape(-1, 4), labels, crowd)


def found(boxes, scores, labels=None):
    return Detections(
        np.array(boxes, float).reshape(-1, 4), np.array(scores, float), np.array(labels or [0] * len(scores), int)
    )


def test_coco_known_answers():
    folder = real_data("eval_fixtures/coco100")
    document = json.loads((folder / "gts/sampled_gts_bbox_area.json").read_text())
    results = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())

    def of(image, rows, key=None):
        own = [row[key or "bbox"] for row in rows if row["image_id"] == image]
        return own if key else from_xywh(np.array(own, float).reshape(-1, 4))

    images, notes = sorted(image["id"] for image in document["images"]), document["annotations"]
    scores = CocoScores(
        [truth(of(image, notes), of(image, notes, "category_id")) for image in images],
        [found(of(image, results), of(image, results, "score"), of(image, results, "category_id")) for image in images],
        91,
    )
    means = [scores.mean(values) for values in (scores.ap, scores.ap50, scores.ap75)]
    assert means == pytest.approx([0.503647, 0.696973, 0.571667], abs=1e-6)


def test_voc_known_answers():
    folder = real_data("eval_fixtures/padilla_toy")
    truths, detections = [], []
    for path in sorted((folder / "groundtruths").iterdir()):
        inclusive = (0, 0, 1, 1)
        truths.append(truth(from_xywh(np.loadtxt(path, usecols=range(1, 5), ndmin=2) + inclusive)))
        rows = np.loadtxt(folder / "detections" / path.name, usecols=range(1, 6), ndmin=2)
        detections.append(found(from_xywh(rows[:, 1:] + inclusive), rows[:, 0]))
    assert voc_precision(voc_ranking(truths, detections, 1, 0.3), [0]) == pytest.approx((0.268398, 0.245687), abs=1e-6)


def test_a_dense_image_is_not_capped():
    boxes = [[x, y, x + 10, y + 10] for x in range(0, 800, 20) for y in range(0, 800, 20)]
    scores = CocoScores([truth(boxes)], [found(boxes, [0.9] * 1600)], 2)
    assert [scores.mean(values) for values in (scores.ap, scores.precision, scores.recall)] == [1, 1, 1]


def test_no_detections_score_nothing():
    scores = CocoScores([truth([[0, 0, 9, 9]])], [found([], [])], 1)
    assert scores.mean(scores.ap50) == 0 and scores.confusion().tolist() == [[0, 1], [0, 0]]


def test_a_case_worked_by_hand():
    a, b, c, crowd = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))
    truths = [truth([a, b, c, crowd], [0, 0, 0, 0], [0, 0, 0, 1])]
    detections = [found([a, crowd, [80, 0, 90, 10], b, [100, 0, 110, 10]], [0.9, 0.85, 0.8, 0.7, 0.2])]
    scores = CocoScores(truths, detections, 1)
    assert 0.2 < scores.confidence <= 0.7
    assert (scores.precision[0], scores.recall[0], scores.image_f1()[0]) == pytest.approx((2 / 3,) * 3)
    assert voc_precision(voc_ranking(truths, detections, 1), [0])[1] == pytest.approx(1 / 3 + 2 / 9)


def test_suppression_stays_within_a_class():
    kept = suppress(found([[0, 0, 10, 10], [1, 0, 11, 10], [0, 0, 10, 10]], [0.5, 0.9, 0.7], [0, 0, 1]), 0.6)
    assert kept.scores.tolist() == [0.9, 0.7]


def test_fusion_weighs_by_score_and_counts_the_votes():
    fused = fuse([found([[0, 0, 100, 100]], [0.9]), found([[4, 0, 104, 100], [200, 0, 210, 10]], [0.3, 0.8])], 0.6)
    np.testing.assert_allclose(fused.boxes, [[1, 0, 101, 100], [200, 0, 210, 10]])
    np.testing.assert_allclose(fused.scores, [0.6, 0.4])


def test_each_class_gets_its_own_floor_if_it_has_the_boxes_for_one():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(45)]
    wrong = [[20 * n, 50, 20 * n + 10, 60] for n in range(45)]
    truths = [truth(boxes * 2 + boxes[:1], [0] * 45 + [1] * 45 + [2])]
    scores = [0.9] * 45 + [0.7] * 45 + [0.3] * 45 + [0.15] * 45 + [0.95, 0.9]
    coco = CocoScores(
        truths, [found((boxes + wrong) * 2 + [boxes[0], wrong[0]], scores, [0] * 90 + [1] * 90 + [2, 2])], 3
    )
    sure, unsure, rare = coco.thresholds()
    assert 0.65 < sure < 0.9 and 0.15 < unsure < 0.3
    assert abs(rare - coco.confidence) < 0.1
