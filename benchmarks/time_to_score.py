"""Whether our recipe passes a reference's score in a fifth of its time."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import hardware, header, row, run
from benchmarks.tasks import task_of
from common.config import Settings, parse
from common.errors import command
from common.files import read_json

_SCORES = ("voc07_map", "map50", "patch_f1", "miou", "accuracy")


class Benchmark(Settings):
    """Train the reference's config for a time, and ours for a fifth of it."""

    reference: str
    ours: str
    data: str
    minutes: float
    out: Path = Path("runs/benchmark-time-to-score")


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    settings.out.mkdir(parents=True)
    print(f"Time to a score on {hardware('auto')}\n")
    header("Config", "Seconds", "Score")
    for name, minutes in (("reference", settings.minutes), ("ours", settings.minutes / 5)):
        config, out = getattr(settings, name), settings.out / name
        flags = "--config", config, "--data", settings.data, "--max-minutes", minutes, "--out", out
        cost = run("-m", f"{task_of(config)}.train", *flags, log=settings.out / "log.txt")
        metrics = read_json(out / "metrics.json")
        row(
            config,
            f"{cost.seconds:.0f}",
            next(f"{score} {metrics[score]:.3f}" for score in _SCORES if score in metrics),
        )


if __name__ == "__main__":
    main()
