"""Steady training beside its peers, and beside the bare network."""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import epoch_speeds, hardware, header, row, run, spread
from benchmarks.synthetic import write_tiles
from benchmarks.tasks import task_of
from common.config import Settings, parse
from common.data.labels.formats import convert
from common.data.splits import find_data
from common.device import choose_device
from common.errors import command
from common.files import read_json
from common.threads import cpu_cores

_MASKS = "configs/reference/landcover_b0_dice_focal.yaml"
_IMAGES = {"detection": 96, "masks": 32, "small_masks": 24, "sar": 900, "yolov1": 96}
# The references' networks, with the settings that both sides share.
CASES: dict[str, tuple[str, tuple[object, ...]]] = {
    "detection": ("configs/reference/cadot_yolo11n.yaml", ()),
    "masks": (_MASKS, ("--accumulate", 1)),
    "small_masks": (_MASKS, ("--accumulate", 1, "--batch-size", 4, "--crop-size", 256)),
    "sar": ("configs/reference/sar_6_restarts.yaml", ()),
    "yolov1": ("configs/voc.yaml", ("--model", "resnet18")),
}


class Benchmark(Settings):
    """Train one network from random weights with each trainer, and report the epochs after the first."""

    cases: list[str] = list(CASES)
    data: dict[str, str] = {}
    """A case's data set, in place of generated scenes. The peers read masks only as class values."""
    epochs: int = 4
    model: str = "yolo11n"
    """The detector."""
    device: str = "auto"
    out: Path = Path("runs/benchmark-training")


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(Benchmark, argv)
    device = str(choose_device(settings.device))
    print(f"Training on {hardware(device)}\n")
    header("Case", "Trainer", "Images a second, median (range)", "Overflight's ratio")
    for case in settings.cases:
        (config, flags), out = CASES[case], settings.out.resolve() / case
        out.mkdir(parents=True)
        task, log = task_of(config), out / "log.txt"
        if case == "masks" and case not in settings.data:  # Generated sets have no images of the reference's size.
            write_tiles(data := out / "tiles", _IMAGES[case], 512)
        else:
            data = find_data(settings.data.get(case, f"generated:{_IMAGES[case]}"), task)
        flags = *flags, "--data", data, "--epochs", settings.epochs, "--device", device, "--weights", "none"
        flags += ("--model", settings.model) * (case == "detection")
        run("-m", f"{task}.train", "--config", config, *flags, "--validate-every", 1000, "--out", out / "ours", log=log)
        ours = epoch_speeds(out / "ours")
        row(case, "Overflight", spread(ours), "")
        speeds = _ultralytics(settings, data, device, out) if case == "detection" else {}
        for loop in ("bare",) if case == "detection" else ("plain", "tuned", "bare"):
            run("-m", "benchmarks.peers.plain_loop", loop, out / "speeds.json", config, *flags, log=log)
            speeds[loop] = read_json(out / "speeds.json")
        for name, theirs in speeds.items():
            row(case, name, spread(theirs), f"{statistics.median(ours) / statistics.median(theirs):.2f}")


def _ultralytics(settings: Benchmark, data: Path, device: str, out: Path) -> dict[str, list[float]]:
    convert(data, out / "data", "yolo")
    os.environ["YOLO_CONFIG_DIR"] = str(out)  # Leaves the user's own Ultralytics settings alone.
    words = (
        "-m",
        "benchmarks.peers.ultralytics_training",
        settings.model,
        out / "data/data.yaml",
        settings.epochs,
        device,
    )
    speeds = {}
    for name, threads in (("Ultralytics", ""), ("Ultralytics at its best", cpu_cores())):
        run(*words, out, threads, log=out / "log.txt")
        speeds[name] = read_json(out / "ultralytics.json")["speeds"][1:]
    return speeds


if __name__ == "__main__":
    main()
