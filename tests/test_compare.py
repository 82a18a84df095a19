import shutil

import numpy as np
import pytest

from common.config import SHIPPED_CONFIGS, resolve
from common.scoring.coco import CocoScores
from common.scoring.evidence import EVIDENCE_FILE, Evidence
from common.training.sweep import sweep_runs
from detection.config import TrainConfig
from tests.helpers import BRIEF, metrics, overflight, table
from tests.test_box_scores import found, truth

SWEEP = "sar_classification", "train", "--config", "configs/demo/sar_classification.yaml", "--data", "generated:24"


@pytest.mark.parametrize("task", ["detector", "land_cover", "roads", "classifier", "yolov1"])
def test_the_evidence_gives_every_score_of_the_run(task, request, tmp_path):
    run = request.getfixturevalue(task)
    overflight("compare", run, "--out", tmp_path)
    [row], scores = table(tmp_path / "compare.csv"), metrics(run)
    names = [name for name, value in scores.items() if isinstance(value, float) and name != "confidence"]
    for name in names:
        assert float(row[name]) == pytest.approx(scores[name], abs=1e-6)
        assert float(row[f"{name}_low"]) <= float(row[f"{name}_high"])
    assert len(row) == 1 + 3 * len(names)


def test_a_weighted_draw_scores_as_the_repeated_images_do():
    rng = np.random.default_rng(0)
    truths, detections = [], []
    for _ in range(8):
        corners = rng.uniform(0, 900, (6, 2))
        boxes, labels = np.hstack([corners, corners + 50]), rng.integers(3, size=6).tolist()
        truths.append(truth(boxes, labels, (rng.random(6) < 0.2).tolist()))
        detections.append(found(np.vstack([boxes, boxes]) + rng.normal(0, 6, (12, 4)), rng.random(12), labels * 2))
    drawn = rng.integers(8, size=8)
    repeated = CocoScores([truths[index] for index in drawn], [detections[index] for index in drawn], 3)
    scores = (
        CocoScores(truths, detections, 3).ranking().scores(np.bincount(drawn, minlength=8)[None] * 1.0, np.arange(3))
    )
    assert [scores["first"][0], scores["all"][0]] == pytest.approx(
        [repeated.mean(repeated.ap50), repeated.mean(repeated.ap)]
    )


def test_an_interval_of_accuracy_is_the_binomial_one(classifier, tmp_path):
    shutil.copy(classifier / "metrics.json", tmp_path)
    true = np.eye(4)[np.arange(400) % 4]
    right = true * (np.arange(400) < 300)[:, None]
    arrays = {"chips.right": right, "chips.true": true, "chips.claimed": true}
    np.savez(tmp_path / EVIDENCE_FILE, names=np.arange(400).astype(str), **arrays)
    overflight(
        "compare", tmp_path, "--out", tmp_path / "page.html", "--classes", next(iter(metrics(tmp_path)["per_class"]))
    )
    [row] = table(tmp_path / "page.csv")
    for score, chips in (("accuracy", 400), ("accuracy (chosen)", 100)):
        margin = 1.96 * (0.75 * 0.25 / chips) ** 0.5
        assert [float(row[score + end]) for end in ("_low", "", "_high")] == pytest.approx(
            [0.75 - margin, 0.75, 0.75 + margin], abs=0.01
        )
    assert len(Evidence(tmp_path / EVIDENCE_FILE).names) == 400


def test_a_sweep_runs_each_combination_resumes_and_ends_in_a_comparison(tmp_path, refusal, capsys):
    flags = *BRIEF, "--out", tmp_path, "--sweep", "{lr: [1e-3, 1e-2], augment.mix: [central]}"
    overflight(*SWEEP, *flags)
    rows = table(tmp_path / "compare.csv")
    assert [(row["run"], row["lr"]) for row in rows] == [
        ("lr-1e-3_mix-central", "0.001"),
        ("lr-1e-2_mix-central", "0.01"),
    ]
    assert "seed" not in rows[0] and "Change from lr-1e-3" in (tmp_path / "compare.html").read_text()
    assert "already holds a run" in refusal(*SWEEP, *flags)

    assert "seed was 0 and is 1" in refusal("sar_classification", "train", "--resume", "--out", tmp_path, "--seed", 1)
    kept = (tmp_path / rows[0]["run"] / "metrics.json").stat().st_mtime_ns
    shutil.rmtree(tmp_path / rows[1]["run"])
    overflight("sar_classification", "train", "--resume", "--out", tmp_path)
    assert (tmp_path / rows[0]["run"] / "metrics.json").stat().st_mtime_ns == kept
    assert table(tmp_path / "compare.csv") == rows


def test_a_mistake_in_the_last_run_stops_the_first(tmp_path, refusal):
    assert '"lr--1"' in refusal(*SWEEP, "--out", tmp_path / "a", "--sweep", "{lr: [0.1, -1]}")
    assert "variants" in refusal(*SWEEP, "--out", tmp_path / "a", "--variants", "{../b: {}}")
    assert not list(tmp_path.iterdir())


def test_a_flag_beats_a_sweep_and_a_sweep_beats_the_cpu_values(tmp_path):
    (tmp_path / "a.yaml").write_text("base: cadot.yaml\non_cpu: {lr: 0.5}\nsweep: {lr: [1, 2], seed: [3, 4]}")
    runs = sweep_runs(resolve(TrainConfig, tmp_path / "a.yaml", {"seed": 9, "out": tmp_path}))
    assert [(run.lr, run.seed, run.on_cpu) for run in runs] == [(1, 9, {}), (2, 9, {})]


def test_a_variant_adds_to_the_group_that_its_base_sets(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "base: cadot.yaml\nvariants: {a: {base: reference/cadot_classic.yaml, offline.factor: 2}}"
    )
    [run] = sweep_runs(resolve(TrainConfig, tmp_path / "a.yaml", {"out": tmp_path}))
    assert (run.offline.strategy, run.offline.factor) == ("classic", 2)


def test_the_ablation_has_equal_steps(tmp_path):
    runs = sweep_runs(resolve(TrainConfig, SHIPPED_CONFIGS / "cadot_ablation.yaml", {"out": tmp_path}))
    [(crops, _, _)] = {(run.crops_per_epoch, run.epochs, run.batch_size) for run in runs}
    assert (
        crops and len({(run.offline.strategy, run.repeat_below, run.augment.paste) for run in runs}) == len(runs) >= 5
    )


def test_runs_that_do_not_compare(detector, classifier, tmp_path, refusal):
    assert "no score in common" in refusal("compare", detector, classifier, "--out", tmp_path)
    assert "no finished run" in refusal("compare", tmp_path)
