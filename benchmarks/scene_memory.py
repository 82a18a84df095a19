"""Peak memory and time of prediction as scenes grow."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import hardware, run
from benchmarks.synthetic import write_repeated
from common.checkpoint import load_checkpoint
from common.config import Settings, parse
from common.errors import command


class Benchmark(Settings):
    """Map generated scenes of several sizes, each with the real command in a process of its own."""

    checkpoint: list[Path]
    sizes: list[str] = ["6000x6000", "20000x20000", "100000x2000"]
    device: str = "auto"


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"{hardware(settings.device)}\n\n| Model | Scene | Seconds | Peak memory, MiB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scene = Path(folder, "scene.tif")
        for number, size in enumerate(settings.sizes):
            width, height = map(int, size.split("x"))
            write_repeated(scene, width, height)
            for path in settings.checkpoint:
                card = load_checkpoint(path).card
                out = Path(folder, "map.gpkg" if card.task == "detection" else "map.tif")
                flags = "--checkpoint", path, "--input", scene, "--out", out, "--device", settings.device
                for _ in range(1 if number else 2):  # The first call may convert the model.
                    cost = run("-m", f"{card.task}.predict", *flags, log=Path(folder, "log.txt"))
                print(f"| {card.model} | {size} | {cost.seconds:.0f} | {cost.peak_mib:.0f} |", flush=True)


if __name__ == "__main__":
    main()
