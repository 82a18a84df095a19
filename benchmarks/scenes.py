"""Whole scenes, file to file, beside SAHI or the land-cover reference's method."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from benchmarks.harness import hardware, run, spread
from common.boxes import Detections, from_xywh
from common.checkpoint import load_checkpoint
from common.config import Settings, parse
from common.data.headers import image_size
from common.data.imagery import Reading, Scene
from common.data.labels.formats import read_boxes
from common.data.splits import find_data
from common.device import choose_device
from common.errors import command
from common.files import read_json
from common.inference.loading import StoredModel
from common.masks.samples import find_samples
from common.scoring.coco import CocoScores
from common.settings.running import ModelOptions
from common.tiling import blocks, round_up


class Benchmark(Settings):
    """Lay validation images side by side as one scene, and time whole commands on it with the same weights."""

    checkpoint: Path
    data: str
    side: int = 6000
    """The side of the timed scene."""
    quality_side: int = 3000
    """The side of the scene on which tiling is compared with one untiled pass."""
    repeats: int = 3
    flags: list[str] = []
    """More for our predict.py, as in tile-size=512."""
    sahi: list[str] = ["512,0.2,GREEDYNMM", "1024,0.1,GREEDYNMM", "1024,0.1,NMS"]
    """SAHI's settings to try: slice size, overlap and merging method."""
    device: str = "auto"
    out: Path = Path("runs/benchmark-scenes")


def write_mosaic(path: Path, images: Sequence[Path], side: int, cell: int) -> list[tuple[int, int]]:
    """Fill a tiled GeoTIFF with the images' top left corners in turn, and return where each cell starts."""
    cells = list(blocks(side, side, cell))
    place = Affine(0.2, 0, 650_000, 0, -0.2, 6_860_000)
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, "EPSG:2154", place, "uint8", tiled=True, compress="deflate"
    ) as file:
        for index, rect in enumerate(cells):
            with Scene(images[index % len(images)], Reading()) as scene:
                pixels = scene.read()[0][: rect.height, : rect.width]
            file.write(pixels.transpose(2, 0, 1), window=((rect.top, rect.bottom), (rect.left, rect.right)))
    return [(rect.left, rect.top) for rect in cells]


class _Bench:
    def __init__(self, settings: Benchmark) -> None:
        self.settings, self.out = settings, settings.out
        self.out.mkdir(parents=True, exist_ok=True)
        self.card, self.device = load_checkpoint(settings.checkpoint).card, str(choose_device(settings.device))
        self.root, self.log = find_data(settings.data, self.card.task), self.out / "log.txt"
        self.scene, self.small = self.out / "scene.tif", self.out / "small.tif"
        self.untiled = "--tile-size", round_up(settings.quality_side), "--backend", "torch"

    def ours(self, scene: Path, result: str, *flags: object) -> tuple[object, ...]:
        options = "--checkpoint", self.settings.checkpoint, "--device", self.device, "--no-resample"
        flags = *(f"--{flag}" for flag in self.settings.flags), *flags
        return "-m", f"{self.card.task}.predict", *options, "--input", scene, "--out", self.out / result, *flags

    def export(self, format: str, name: str) -> Path:
        flags = "--checkpoint", self.settings.checkpoint, "--format", format, "--out", self.out / name
        run("-m", "overflight", "export", *flags, log=self.log)
        return self.out / name

    def time(self, commands: dict[str, tuple[object, ...]]) -> None:
        """Our one conversion of the model comes first, as the peers' exports have."""
        StoredModel(self.settings.checkpoint, ModelOptions(device=self.device)).backend(math.inf)
        print("| Command | Megapixels a second, median (range) | Peak memory, MiB |\n|---|---|---|")
        for name, words in commands.items():
            costs = [run(*words, log=self.log) for _ in range(self.settings.repeats)]
            speeds = [self.settings.side**2 / 1e6 / cost.seconds for cost in costs]
            print(f"| {name} | {spread(speeds)} | {max(cost.peak_mib for cost in costs):.0f} |", flush=True)

    def masks(self) -> None:
        images = [sample.path for sample in find_samples(self.root)["val"]]
        cell = min(min(image_size(path)) for path in images)
        write_mosaic(self.scene, images, self.settings.side, cell)
        write_mosaic(self.small, images, self.settings.quality_side, cell)
        labels = []
        for name, flags in (("tiled.tif", ()), ("untiled.tif", self.untiled)):
            run(*self.ours(self.small, name, *flags), log=self.log)
            with rasterio.open(self.out / name) as file:
                labels.append(file.read(1))
        print(f"Labels that agree with one untiled pass: {(labels[0] == labels[1]).mean():.3%}\n")
        peer = "-m", "benchmarks.peers.reference_tiles", self.export("torchscript", "model.torchscript"), self.scene
        self.time(
            {"Overflight": self.ours(self.scene, "map.tif"), "Reference": (*peer, self.out / "peer.tif", self.device)}
        )

    def boxes(self) -> None:
        images = read_boxes(self.root).splits["val"]
        cell = images[0].size[0]
        paths = [image.path for image in images]
        write_mosaic(self.scene, paths, self.settings.side, cell)
        side = self.settings.quality_side // cell * cell
        placed = list(zip(cycle(images), write_mosaic(self.small, paths, side, cell), strict=False))
        truth = replace(
            images[0],
            size=(side, side),
            boxes=np.concatenate([image.boxes + corner * 2 for image, corner in placed]),
            labels=np.concatenate([image.labels for image, _ in placed]),
            crowd=np.concatenate([image.crowd for image, _ in placed]),
        )
        weights = self.export("ultralytics", "model.pt")

        def sahi(scene: Path, confidence: float, setting: str) -> tuple[object, ...]:
            files = weights, scene, self.out / "boxes.json"
            return "-m", "benchmarks.peers.sahi_scene", *files, self.device, confidence, *setting.split(",")

        def map50(words: tuple[object, ...], ids: Sequence[int]) -> float:
            run(*words, log=self.log)
            rows = read_json(self.out / "boxes.json")
            boxes = from_xywh(np.array([row["bbox"] for row in rows]))
            labels = np.array([ids.index(row["category_id"]) for row in rows])
            scores = CocoScores(
                [truth], [Detections(boxes, np.array([row["score"] for row in rows]), labels)], len(ids)
            )
            return scores.mean(scores.ap50)

        ids = [category.id for category in self.card.classes]
        print("| Method | mAP50 on the mosaic, score floor 0.01 |\n|---|---|")
        for name, flags in (
            ("One untiled pass", self.untiled),
            ("Overflight", ()),
            ("Overflight, 512 px tiles", ("--tile-size", 512)),
        ):
            print(
                f"| {name} | {map50(self.ours(self.small, 'boxes.json', '--conf', 0.01, *flags), ids):.4f} |",
                flush=True,
            )
        for setting in self.settings.sahi:
            print(f"| SAHI {setting} | {map50(sahi(self.small, 0.01, setting), range(len(ids))):.4f} |", flush=True)
        print()
        peers = {f"SAHI {setting}": sahi(self.scene, 0.25, setting) for setting in self.settings.sahi}
        self.time({"Overflight": self.ours(self.scene, "map.gpkg", "--conf", 0.25)} | peers)


@command
def main(argv: Sequence[str] | None = None) -> None:
    bench = _Bench(parse(Benchmark, argv))
    print(f"{bench.card.model} on {hardware(bench.device)}\n")
    if bench.card.task == "detection":
        bench.boxes()
    else:
        bench.masks()


if __name__ == "__main__":
    main()
