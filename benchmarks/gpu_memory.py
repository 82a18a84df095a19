"""What each shipped config needs on a GPU in fp16, computed from shapes on any machine."""

from collections.abc import Sequence
from contextlib import redirect_stdout

import torch

from benchmarks.harness import header, row
from benchmarks.tasks import make_task, settings_of, task_of
from common.config import SHIPPED_CONFIGS, Settings, parse
from common.errors import command
from common.training.memory import GIB, PROBE_BATCH, step_bytes


class Benchmark(Settings):
    """Compute the peak memory of a training step, as --batch-size auto does."""

    configs: list[str] = [
        path.relative_to(SHIPPED_CONFIGS).as_posix()
        for path in sorted(SHIPPED_CONFIGS.rglob("*.yaml"))
        if "offline" not in path.stem  # It is for augment.py.
    ]


def peak_gib(config: str) -> tuple[int, float]:
    """The config's batch size, and what a step then takes."""
    settings = settings_of(config, ["--data", "generated:2"], torch.device("cuda"))
    changes: dict[str, object] = {"batch_size": PROBE_BATCH, "weights": None, "classes": {}, "ignore": []}
    probe, cpu = settings.model_copy(update=changes), torch.device("cpu")
    if task_of(config) == "detection":
        probe.offline = type(probe.offline)()
    with redirect_stdout(None):
        fixed, per_image = step_bytes(make_task(config, probe, cpu), cpu, "fp16")
    return settings.batch_size, (fixed + settings.batch_size * per_image) / GIB


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    header("Config", "Batch", "GiB in fp16, computed")
    for config in settings.configs:
        batch, peak = peak_gib(config)
        row(config, batch, f"{peak:.1f}")


if __name__ == "__main__":
    main()
