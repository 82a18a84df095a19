"""Start-up time and memory of training on large data."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import hardware, header, row
from benchmarks.synthetic import write_chips, write_coco, write_repeated
from common.config import Settings, parse
from common.errors import command


class Benchmark(Settings):
    """Train twice on each set, and time each command until its first step. It needs about 30 GB of disk."""

    cases: list[str] = ["images", "scene", "chips"]
    images: int = 32_000
    side: int = 20_000
    chips: int = 294_000


def watch(task: str, *flags: object, whole: bool) -> tuple[float, float]:
    """Seconds until training begins, and peak MiB without the page cache. Unless `whole`, it is then stopped."""
    words = [sys.executable, "-u", "-m", f"{task}.train", "--config", f"configs/demo/{task}.yaml", *map(str, flags)]
    began, start, peak = time.monotonic(), 0.0, 0
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = psutil.Process(process.pid).memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            if not start and b"\nTraining " in Path(log.name).read_bytes():
                start = time.monotonic() - began
            if start and not whole and time.monotonic() - began > start + 5:
                process.terminate()
            time.sleep(0.05)
        if not start or (whole and process.returncode):
            raise SystemExit(Path(log.name).read_text())
    return start, peak / (1 << 20)


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"Large data on {hardware('cpu')}\n")
    header("Data", "Task", "First start, s", "Later starts, s", "Peak memory, MiB")
    for case in settings.cases:
        with tempfile.TemporaryDirectory() as name:
            data, os.environ["OVERFLIGHT_CACHE"] = Path(name, "data"), str(Path(name, "cache"))
            if case == "images":
                write_coco(data, {"train": settings.images, "valid": 100})
            elif case == "chips":
                write_chips(data, settings.chips)
            else:
                data.mkdir()
                write_repeated(data / "scene.tif", settings.side, settings.side, data / "scene.gpkg")
            time.sleep(3)  # Files that have only just been written are always read again.
            for task in {"images": ["detection"], "chips": ["sar_classification"]}.get(
                case, ["detection", "segmentation"]
            ):
                flags = "--data", data, "--epochs", 1, *("--crops-per-epoch", 64) * (case == "scene")
                first, peak = watch(task, *flags, "--out", Path(name, f"{task}-1"), whole=case == "scene")
                later, _ = watch(task, *flags, "--out", Path(name, f"{task}-2"), whole=False)
                row(case, task, f"{first:.0f}", f"{later:.0f}", f"{peak:.0f}")


if __name__ == "__main__":
    main()
