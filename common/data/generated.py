"""Data sets of generated scenes, for the demo and the tests."""

import importlib
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from common.cache import cached_folder, file_digest
from common.card import GENERATED_NOTE
from common.data import painter
from common.data.labels import coco
from common.data.labels.dataset import BoxDataset, LabelledImage, categories
from common.data.splits import GENERATED_MARKER
from common.files import atomic, written_by_gdal
from common.tiling import blocks

PIXEL_SIZE = 0.3
_CHIP = 256
_BLOCK = 2048


def generated_set(task: str, count: int) -> Path:
    """`count` training chips, with a fifth as many each to validate and to test on."""

    def write(folder: Path) -> None:
        if task == "sar_classification":
            importlib.import_module(f"{task}.generated").write_chips(folder, count)
        else:
            _write_set(folder, task, count)
        (folder / GENERATED_MARKER).write_text(GENERATED_NOTE + "\n")

    return cached_folder("generated", f"{task}-{count}-{file_digest(Path(painter.__file__))[:8]}", write)


def _write_set(folder: Path, task: str, count: int) -> None:
    splits: dict[str, list[LabelledImage]] = {}
    for number, (split, size) in enumerate(
        {"train": count, "val": max(count // 5, 2), "test": max(count // 5, 2)}.items()
    ):
        splits[split] = []
        for index in range(size):
            scene = painter.paint(np.random.default_rng([0, number, index]), _CHIP, _CHIP)
            name = f"images/{split}_{index:04d}.tif"
            origin = index * 1000, number * 1000
            with _create(folder / split / name, _CHIP, _CHIP, 3, origin) as file:
                file.write(scene.pixels.transpose(2, 0, 1))
            crowd = np.zeros(len(scene.boxes), bool)
            splits[split].append(
                LabelledImage(folder / split / name, name, index, (_CHIP, _CHIP), scene.boxes, scene.labels, crowd)
            )
            if task.endswith("segmentation"):
                roads = (scene.cover == painter.COVER.index("road")) * np.uint8(255)
                with _create(folder / split / "masks" / Path(name).name, _CHIP, _CHIP, 1, origin) as file:
                    file.write(roads if task == "road_segmentation" else scene.cover, 1)
    if not task.endswith("segmentation"):
        coco.write_labels(BoxDataset(folder, categories(enumerate(painter.OBJECTS, 1)), splits, "coco"), folder)


def write_scene(path: Path, width: int, height: int, seed: int = 0) -> None:
    """A scene of any size that no generated set holds, painted a block at a time."""
    with (
        atomic(path) as scratch,
        written_by_gdal(scratch, path),
        _create(
            scratch, width, height, 3, (0, 5000), tiled=True, compress="deflate", zlevel=1, bigtiff="if_safer"
        ) as file,
    ):
        for rect in blocks(width, height, _BLOCK):
            scene = painter.paint(np.random.default_rng([seed, 3, rect.left, rect.top]), rect.width, rect.height)
            file.write(scene.pixels.transpose(2, 0, 1), window=((rect.top, rect.bottom), (rect.left, rect.right)))


def _create(
    path: Path, width: int, height: int, bands: int, origin: tuple[int, int], **options: object
) -> rasterio.io.DatasetWriter:
    path.parent.mkdir(parents=True, exist_ok=True)
    place = Affine(PIXEL_SIZE, 0, 400_000 + origin[0] % 200_000, 0, -PIXEL_SIZE, 5_400_000 + origin[1])
    return rasterio.open(path, "w", "GTiff", width, height, bands, "EPSG:32631", place, "uint8", **options)
