"""Large inputs that are quick to make."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from PIL import Image

from common.data.generated import PIXEL_SIZE
from common.data.painter import OBJECTS, paint
from common.display.draw import save_picture
from common.tiling import blocks

_BLOCK = 1024
_PLACE = Affine(PIXEL_SIZE, 0, 400_000, 0, -PIXEL_SIZE, 5_400_000)


def write_repeated(path: Path, width: int, height: int, labels: Path | None = None) -> None:
    """One painted block, over and over, which is much quicker than painting it all."""
    scene = paint(np.random.default_rng(0), _BLOCK, _BLOCK)
    bands, rects = scene.pixels.transpose(2, 0, 1).copy(), list(blocks(width, height, _BLOCK))
    with rasterio.open(path, "w", "GTiff", width, height, 3, "EPSG:32631", _PLACE, "uint8", tiled=True) as file:
        for rect in rects:
            file.write(bands[:, : rect.height, : rect.width], window=((rect.top, rect.bottom), (rect.left, rect.right)))
    if labels:
        boxes = shapely.box(*np.concatenate([scene.boxes + rect[:2] * 2 for rect in rects]).T)
        shapes = shapely.transform(boxes, lambda points: points * (_PLACE.a, _PLACE.e) + (_PLACE.c, _PLACE.f))
        names = np.tile(np.array(OBJECTS, object)[scene.labels], len(rects))
        pyogrio.raw.write(labels, shapely.to_wkb(shapes), [names], ["class"], geometry_type="Polygon", crs="EPSG:32631")


def write_coco(folder: Path, counts: dict[str, int], boxes_an_image: int = 23) -> None:
    """CADOT's shape: JPEGs of 500 px with Roboflow's labels, which here are random."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        for id in range(count):
            _image_or_link(folder / split, f"{split}{{}}.jpg", id, lambda: paint(rng, 500, 500).pixels, 16)
        boxes = np.hstack(
            [rng.uniform(0, 440, (count * boxes_an_image, 2)), rng.uniform(10, 60, (count * boxes_an_image, 2))]
        )
        document = {
            "images": [{"id": id, "file_name": f"{split}{id}.jpg", "width": 500, "height": 500} for id in range(count)],
            "annotations": [
                {
                    "id": id + 1,
                    "image_id": id // boxes_an_image,
                    "category_id": 1 + id % 14,
                    "bbox": box,
                    "area": 1,
                    "iscrowd": 0,
                }
                for id, box in enumerate(boxes.round(2).tolist())
            ],
            "categories": [{"id": id, "name": f"class {id}"} for id in range(1, 15)],
        }
        (folder / split / "_annotations.coco.json").write_text(json.dumps(document))


def write_tiles(folder: Path, count: int, side: int) -> None:
    """LandCover.ai's shape: JPEGs with masks of class values."""
    for number in range(count + 1):
        scene = paint(np.random.default_rng(number), side, side)
        for name, pixels in ((f"images/{number}.jpg", scene.pixels), (f"masks/{number}.png", scene.cover)):
            save_picture(folder / ("train" if number else "val") / name, pixels)


def write_chips(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for split, own in (("train", count // 10), ("val", 10)):
        for label in range(10):
            (place := folder / split / str(label)).mkdir(parents=True)
            for id in range(own):
                _image_or_link(place, "SAR_{}.png", id, lambda: rng.integers(256, size=(57, 57), dtype=np.uint8), 200)


def _image_or_link(folder: Path, name: str, id: int, make: Callable[[], np.ndarray], distinct: int) -> None:
    if id < distinct:
        Image.fromarray(make()).save(folder / name.format(id))
    else:
        os.link(folder / name.format(id % distinct), folder / name.format(id))
