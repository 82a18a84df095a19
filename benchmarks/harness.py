"""What the benchmarks share: running a command, and saying what it ran on."""

import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from common.device import choose_device, choose_precision, has_native_bf16
from common.display.report import read_history
from common.threads import cpu_cores

# A child's peak memory starts at its parent's, so a small process stands in between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def run(*words: object, log: Path) -> Cost:
    """Run Python with these arguments in a process of its own, so that no library's settings leak to its peer."""
    began = time.monotonic()
    with log.open("a") as file:
        command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, words)]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=file, check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{log.read_text()[-2000:]}")
    return Cost(time.monotonic() - began, int(result.stdout) / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def epoch_speeds(run_folder: Path) -> list[float]:
    """Images a second, without the first epoch, which warms up."""
    speeds = [float(row["images_per_second"]) for row in read_history(run_folder / "results.csv")]
    return speeds[1:] or speeds


def header(*columns: str) -> None:
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("".join(f"| {cell} " for cell in cells) + "|", flush=True)


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def hardware(device_name: str) -> str:
    import torch

    device = choose_device(device_name)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    precision = choose_precision(device.type, has_native_bf16(device))
    processor = named[1] if named else platform.processor()
    return f"{gpu}{cpu_cores()} cores of {processor}, {precision}, torch {torch.__version__}"
