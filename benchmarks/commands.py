"""Every script through its real command, on generated data. Detection's run beside the `yolo` command."""

import os
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import hardware, header, row, run, spread
from benchmarks.synthetic import write_repeated
from common.config import Settings, parse
from common.data.labels.formats import convert
from common.data.splits import find_data
from common.errors import command
from common.files import find_files

_TRAIN, _ONE = "train, two epochs", "predict one chip"
_MANY, _TABLE = "predict a folder", "predict a folder to one table"


class Benchmark(Settings):
    """Time whole commands, start-up included, with the demo configs' small networks."""

    tasks: list[str] = ["detection", "segmentation", "road_segmentation", "sar_classification", "yolov1"]
    repeats: int = 3
    files: int = 1000
    """In the folder to predict."""
    side: int = 4000
    """Of the scene to predict."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    print(f"Commands on {hardware('auto')}\n")
    header("Task", "Command", "Seconds, median (range)", "Peak memory, MiB", "Ultralytics", "Ratio")
    for task in settings.tasks:
        with tempfile.TemporaryDirectory() as folder:
            _Bench(task, Path(folder), settings).time_all()


class _Bench:
    def __init__(self, task: str, folder: Path, settings: Benchmark) -> None:
        self.task, self.folder, self.settings, self.log = task, folder, settings, folder / "log.txt"
        self.data = find_data(f"generated:{400 if task == 'sar_classification' else 40}", task)
        self.files = folder / "files"
        self.files.mkdir()
        images = [path for path in find_files(self.data / "val") if path.parent.name != "masks"]
        for number in range(settings.files):
            shutil.copy(images[number % len(images)], self.files / f"{number}{images[0].suffix}")
        self.chip = images[0]
        self.peers: dict[str, tuple[object, ...]] = {}

    def time_all(self) -> None:
        task = self.task
        recipe: tuple[object, ...] = "--config", f"configs/demo/{task}.yaml", "--data", self.data
        # A model that has learned nothing finds nothing, and would have nothing to write.
        trained = self.folder / "run"
        run("-m", "overflight", task, "train", *recipe, "--max-minutes", 0.6, "--out", trained, log=self.log)
        model = "--checkpoint", trained / "best.pt"
        if task == "detection":
            self._prepare_peers(model)
            recipe += ("--crop-size", 256)  # Whole images, as Ultralytics takes them.
        self.time("help", task, "train", "--help")
        self.time(_TRAIN, task, "train", *recipe, "--epochs", 2, "--validate-every", 1)
        self.time("export", "export", *model, "--format", "onnx")
        # The first use of a model runs torch, and the second converts it.
        self.time(f"{_ONE}, first use", task, "predict", *model, "--input", self.chip, repeats=1)
        self.time(f"{_ONE}, second use", task, "predict", *model, "--input", self.chip, repeats=1)
        self.time(_ONE, task, "predict", *model, "--input", self.chip)
        self.time(_MANY, task, "predict", *model, "--input", self.files)
        if task == "detection":
            self.time(_TABLE, task, "predict", *model, "--input", self.files, suffix=".csv")
        self.time("evaluate", task, "evaluate", *model, "--data", self.data)
        self.time("compare", "compare", trained)
        self.time("inspect", "inspect", self.data)
        self.time("augment", task, "augment", *recipe, *("--rare-below", 1) * (task == "detection"))
        write_repeated(scene := self.folder / "scene.tif", self.settings.side, self.settings.side)
        for suffix in (".tif", ".gpkg") if task.endswith("segmentation") else (".gpkg",) * (task == "detection"):
            self.time(f"predict a scene to {suffix[1:]}", task, "predict", *model, "--input", scene, suffix=suffix)

    def time(self, name: str, *words: object, suffix: str = "", repeats: int | None = None) -> None:
        outs = [self.folder / f"{name} {repeat}{suffix}" for repeat in range(repeats or self.settings.repeats)]
        costs = [run("-m", "overflight", *words, "--out", out, log=self.log) for out in outs]
        ours, beside = [cost.seconds for cost in costs], ["", ""]
        if name in self.peers:
            theirs = [self._yolo(*self.peers[name]) for _ in outs]
            beside = [spread(theirs), f"{statistics.median(theirs) / statistics.median(ours):.1f}"]
        row(self.task, name, spread(ours), f"{max(cost.peak_mib for cost in costs):.0f}", *beside)

    def _yolo(self, *words: object) -> float:
        options = "imgsz=256", f"project={self.folder / 'yolo'}"
        return run("-m", "benchmarks.peers.yolo_command", *words, *options, log=self.log).seconds

    def _prepare_peers(self, model: tuple[object, ...]) -> None:
        """The same weights. For the folder, Ultralytics is faster with its own OpenVINO export."""
        os.environ["YOLO_CONFIG_DIR"] = str(self.folder)  # Leaves the user's own Ultralytics settings alone.
        weights, data = self.folder / "same.pt", f"data={self.folder / 'data/data.yaml'}"
        convert(self.data, self.folder / "data", "yolo")
        run("-m", "overflight", "export", *model, "--format", "ultralytics", "--out", weights, log=self.log)
        self._yolo("export", f"model={weights}", "format=openvino")
        converted = self.folder / "same_openvino_model"
        self.peers = {
            _TRAIN: ("train", "model=yolo11n.yaml", data, "epochs=2", "cache=ram"),
            "export": ("export", f"model={weights}", "format=onnx", "simplify=False"),
            _ONE: ("predict", f"model={weights}", f"source={self.chip}", "save_txt=True"),
            _MANY: ("predict", f"model={converted}", f"source={self.files}", "save_txt=True"),
            _TABLE: ("predict", f"model={converted}", f"source={self.files}", "save_txt=True", "save=False"),
            "evaluate": ("val", f"model={weights}", data),
        }


if __name__ == "__main__":
    main()
