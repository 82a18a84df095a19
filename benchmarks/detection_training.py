"""Detection training beside stock Ultralytics."""

import csv
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import hardware, run, spread
from common.boxes import Detections
from common.config import Settings, parse
from common.data.labels.formats import convert
from common.data.splits import find_data
from common.device import choose_device
from common.errors import command
from common.files import read_json, read_text
from common.scoring.coco import CocoScores


class Benchmark(Settings):
    """Train one network from random weights with both trainers, at 512 px and batch 16, and score both alike."""

    data: str = "data/cadot"
    model: str = "yolo11n"
    epochs: int = 5
    device: str = "auto"
    out: Path = Path("runs/benchmark-detection")


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    out, device = settings.out.resolve(), str(choose_device(settings.device))
    dataset = convert(find_data(settings.data, "detection"), out / "data", "yolo")
    os.environ["YOLO_CONFIG_DIR"] = str(out)  # Leaves the user's own Ultralytics settings alone.
    data, log = out / "data/data.yaml", out / "log.txt"
    flags = "--model", settings.model, "--epochs", settings.epochs, "--device", device, "--weights", "none"
    ours = run("-m", "detection.train", "--data", data.parent, *flags, "--out", out / "overflight", log=log)
    peer = run(
        "-m", "benchmarks.peers.ultralytics_training", settings.model, data, settings.epochs, device, out, log=log
    )

    speeds = [
        float(row["images_per_second"])
        for row in csv.DictReader(read_text(out / "overflight/results.csv").splitlines())
    ]
    map50 = read_json(out / "overflight/metrics.json")["map50"]
    stock = read_json(out / "ultralytics.json")
    rows = [np.reshape(stock["boxes"][image.name], (-1, 6)) for image in dataset.splits["val"]]
    found = [Detections(part[:, :4], part[:, 4], part[:, 5].astype(int)) for part in rows]
    scores = CocoScores(dataset.splits["val"], found, len(dataset.classes))
    print(f"{settings.model}, {settings.epochs} epochs, on {hardware(device)}\n")
    print("| Trainer | Images a second, median (range) of epochs | Whole command, s | mAP50 |\n|---|---|---|---|")
    print(f"| Ultralytics | {spread(stock['speeds'])} | {peer.seconds:.0f} | {scores.mean(scores.ap50):.3f} |")
    print(f"| Overflight | {spread(speeds)} | {ours.seconds:.0f} | {map50:.3f} |")
    print(f"\n{statistics.median(speeds) / statistics.median(stock['speeds']):.2f} times the images a second")


if __name__ == "__main__":
    main()
