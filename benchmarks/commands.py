"""Every script through its real command, on generated data."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import hardware, header, row, run, spread
from benchmarks.synthetic import write_repeated
from common.config import Settings, parse
from common.data.splits import find_data
from common.errors import command
from common.files import find_files


class Benchmark(Settings):
    """Time whole commands, start-up included, with the demo configs' small networks."""

    tasks: list[str] = ["detection", "road_segmentation", "sar_classification"]
    repeats: int = 3
    files: int = 1000
    side: int = 4000


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"Commands on {hardware('auto')}\n")
    header("Task", "Command", "Seconds, median (range)", "Peak memory, MiB")
    for task in settings.tasks:
        with tempfile.TemporaryDirectory() as folder:
            _time_task(task, Path(folder), settings)


def _time_task(task: str, folder: Path, settings: Benchmark) -> None:
    def timed(name: str, *words: object, suffix: str = "") -> Path:
        outs = [folder / f"{name} {repeat}{suffix}" for repeat in range(settings.repeats)]
        costs = [run("-m", "overflight", *words, "--out", out, log=folder / "log.txt") for out in outs]
        row(task, name, spread([cost.seconds for cost in costs]), f"{max(cost.peak_mib for cost in costs):.0f}")
        return outs[0]

    chips = task == "sar_classification"
    data, config = find_data(f"generated:{400 if chips else 40}", task), f"configs/demo/{task}.yaml"
    images = [path for path in find_files(data / "val") if path.parent.name != "masks"]
    (folder / "files").mkdir()
    for number in range(settings.files):
        shutil.copy(images[number % len(images)], folder / "files" / f"{number}{images[0].suffix}")
    timed("help", task, "train", "--help")
    trained = timed("train, two epochs", task, "train", "--config", config, "--data", data, "--epochs", 2)
    model = "--checkpoint", trained / "best.pt"
    timed("evaluate", task, "evaluate", *model, "--data", data)
    timed("compare", "compare", trained)
    timed("inspect", "inspect", data)
    timed("augment", task, "augment", "--config", config, "--data", data, *("--rare-below", 1) * (task == "detection"))
    timed("export", "export", *model, "--format", "onnx")
    timed("predict one chip", task, "predict", *model, "--input", images[0])
    timed(f"predict {settings.files:,} files", task, "predict", *model, "--input", folder / "files")
    if not chips:
        write_repeated(scene := folder / "scene.tif", settings.side, settings.side)
        for suffix in (".gpkg",) if task == "detection" else (".tif", ".gpkg"):
            timed(f"predict a scene to {suffix[1:]}", task, "predict", *model, "--input", scene, suffix=suffix)


if __name__ == "__main__":
    main()
