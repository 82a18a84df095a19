"""Converting labels beside Ultralytics, and scoring boxes beside pycocotools."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.harness import hardware, header, row, run, spread
from benchmarks.synthetic import write_coco
from common.boxes import Detections, to_xywh
from common.config import Settings, parse
from common.data.labels.formats import read_boxes
from common.errors import command
from common.scoring.coco import CocoScores

_THEIR_CONVERTER = """
import sys
from ultralytics.data.converter import convert_coco
for split in ("train", "valid"):
    convert_coco(f"{sys.argv[1]}/{split}", f"{sys.argv[2]}/{split}", cls91to80=False)
"""


class Benchmark(Settings):
    """Convert a set of CADOT's size as whole commands, and score 100,000 boxes within one process."""

    repeats: int = 3


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"Labels on {hardware('cpu')}\n")
    header("Work", "Overflight, seconds", "Peer", "Ratio")

    def compare(name: str, *sides: Callable[[int], object]) -> None:
        seconds: list[list[float]] = [[], []]
        for repeat in range(settings.repeats):
            for own, work in zip(seconds, sides, strict=True):
                began = time.monotonic()
                work(repeat)
                own.append(time.monotonic() - began)
        row(name, *map(spread, seconds), f"{statistics.median(seconds[1]) / statistics.median(seconds[0]):.1f}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, log, os.environ["YOLO_CONFIG_DIR"] = folder / "data", folder / "log.txt", name
        write_coco(data, {"train": 3234, "valid": 929})
        compare(
            "COCO to YOLO, beside Ultralytics",
            lambda repeat: run("-m", "overflight", "convert", data, folder / f"ours{repeat}", "--to", "yolo", log=log),
            lambda repeat: run("-c", _THEIR_CONVERTER, data, folder / f"theirs{repeat}", log=log),
        )
        truths, rng = read_boxes(data).splits["val"], np.random.default_rng(0)
        found, rows = [], []
        for image in truths:
            picks = rng.integers(len(image.boxes), size=-(-100_000 // len(truths)))
            own = Detections(
                image.boxes[picks] + rng.normal(0, 1.5, (len(picks), 4)), rng.random(len(picks)), image.labels[picks]
            )
            found.append(own)
            rows.append(np.column_stack([np.full(len(own), image.id), to_xywh(own.boxes), own.scores, own.labels + 1]))
        document = json.loads((data / "valid/_annotations.coco.json").read_text()) | {"info": {}}

        def theirs(_: int) -> None:
            with redirect_stdout(None):
                truth = COCO()
                truth.dataset = document
                truth.createIndex()
                scores = COCOeval(truth, truth.loadRes(np.concatenate(rows)), "bbox")
                scores.evaluate()
                scores.accumulate()

        compare("Scoring 100,000 boxes, beside pycocotools", lambda _: CocoScores(truths, found, 14), theirs)


if __name__ == "__main__":
    main()
