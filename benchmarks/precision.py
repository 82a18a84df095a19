"""What reduced precision changes in a trained model's results."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import overflight
from benchmarks.harness import hardware, header, row, run
from benchmarks.time_to_score import CASES
from common.boxes import Detections, iou
from common.config import Settings, parse
from common.errors import command
from common.files import find_files, read_json


class Benchmark(Settings):
    """Compare a model in fp32 and in reduced precision: its labels on some images, and its validation score."""

    checkpoint: Path
    data: str
    images: list[Path]
    """Folders of images."""
    backends: list[str] = ["openvino", "torch"]
    precision: str = "bf16"
    device: str = "auto"


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"{settings.checkpoint} on {hardware(settings.device)}\n")
    header("Back end", "Precision", "Seconds", "Labels that agree", "Score")
    exact: list[Any] = []
    for backend, precision in [
        (settings.backends[0], "fp32"),
        *((own, settings.precision) for own in settings.backends),
    ]:
        options: dict[str, Any] = {"backend": backend, "precision": precision, "device": settings.device}
        model, began = overflight.load(settings.checkpoint, **options), time.monotonic()
        results = [model.predict(path) for folder in settings.images for path in find_files(folder)]
        seconds, exact = time.monotonic() - began, exact or results
        agreement = np.concatenate([_agree(*pair) for pair in zip(exact, results, strict=True)]).mean()
        with tempfile.TemporaryDirectory() as out:
            flags = "--checkpoint", settings.checkpoint, "--data", settings.data, "--out", out
            words = (f"--{name}={value}" for name, value in options.items())
            run("-m", f"{model.card.task}.evaluate", *flags, *words, log=Path(out, "log.txt"))
            score = read_json(Path(out, "metrics.json"))[CASES[model.card.task].score]
        row(backend, precision, f"{seconds:.1f}", f"{agreement:.2%}", f"{score:.4f}")


def _agree(first: Any, second: Any) -> np.ndarray:
    """For each pixel or chip, or for each box of either side."""
    if isinstance(first, Detections):
        same = (iou(first.boxes[:, None], second.boxes) > 0.5) & (first.labels[:, None] == second.labels)
        return np.concatenate([same.any(0), same.any(1)])
    return np.ravel(first == second if first.ndim == 2 else first.argmax() == second.argmax())


if __name__ == "__main__":
    main()
