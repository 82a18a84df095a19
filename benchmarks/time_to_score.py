"""Whether our recipe passes a reference's score in a fifth of its time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import hardware, header, row, run
from common.card import TaskName
from common.config import Settings, parse
from common.errors import command
from common.files import read_json


class Case(NamedTuple):
    score: str
    reference: str
    ours: str


# A short run at a reference's own batch size would take only a few steps, so it gets a smaller one.
CASES: dict[TaskName, Case] = {
    "detection": Case(
        "map50",
        "reference/cadot_yolo11n.yaml --weights none --batch-size 4",
        "cadot.yaml --model yolo11n --weights none",
    ),
    "segmentation": Case("miou", "reference/dubai_b0_dice_focal.yaml --batch-size 4 --accumulate 1", "dubai.yaml"),
    "road_segmentation": Case("patch_f1", "reference/roads_dlinknet.yaml --batch-size 4", "roads.yaml"),
    "sar_classification": Case("accuracy", "reference/sar_6_restarts.yaml", "mstar.yaml"),
    "yolov1": Case(
        "voc07_map",
        "reference/voc_defaults.yaml --model resnet18 --weights pretrained --batch-size 4 "
        "--input-img-h 224 --input-img-w 224",
        "voc.yaml --model resnet18",
    ),
}


class Benchmark(Settings):
    """Train the reference's config for a time, and ours for a fifth of it."""

    data: dict[TaskName, str]
    """The tasks to run, each with its data set."""
    minutes: float = 15
    """The reference's time."""
    out: Path = Path("runs/benchmark-time-to-score")


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    settings.out.mkdir(parents=True)
    print(f"Time to a score on {hardware('auto')}\n")
    header("Task", "Config", "Seconds", "Score")
    for task, data in settings.data.items():
        case = CASES[task]
        for name, config, share in (("reference", case.reference, 1), ("ours", case.ours, 1 / 5)):
            out = settings.out / f"{task}-{name}"
            flags = "--config", *config.split(), "--data", data, "--max-minutes", settings.minutes * share, "--out", out
            cost = run("-m", f"{task}.train", *flags, log=settings.out / "log.txt")
            row(task, config, f"{cost.seconds:.0f}", f"{case.score} {read_json(out / 'metrics.json')[case.score]:.3f}")


if __name__ == "__main__":
    main()
