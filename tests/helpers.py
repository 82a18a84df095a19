import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image

from common.cli import main

ROOT = Path(__file__).parent.parent
UTM = {"crs": "EPSG:32631", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 5_400_000)}


def overflight(*words):
    main([str(word) for word in words])


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data {name} is not beside the checkout")
    return path


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def noise(height=64, width=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save_raster(path, pixels, meanings=None, mask=None, **options):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    profile = {"driver": "GTiff", "count": len(bands), "height": bands.shape[1], "width": bands.shape[2]}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", dtype=bands.dtype, **(profile | UTM | options)) as file:
        if meanings:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in meanings.split()]
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def read_band(path):
    with rasterio.open(path) as file:
        return file.read(1)


def coco_set(root, edit=lambda document: None):
    """Roboflow's layout, with its empty parent class and ids with a gap."""
    for split in ("train", "valid"):
        document = {
            "categories": [
                {"id": 0, "name": "things", "supercategory": "none"},
                {"id": 3, "name": "café", "supercategory": "things"},
                {"id": 12, "name": "boat", "supercategory": "things"},
            ],
            "images": [{"id": 10 + n, "file_name": f"{split} {n}.png", "width": 96, "height": 64} for n in range(3)],
            "annotations": [
                {"id": 0, "image_id": 10, "category_id": 3, "bbox": [4.25, 8, 20, 30.5]},
                {"id": 1, "image_id": 10, "category_id": 12, "bbox": [70, 40, 26.5, 24]},
                {"id": 2, "image_id": 11, "category_id": 12, "bbox": [10, 10, 40, 20]},
                {"id": 3, "image_id": 11, "category_id": 3, "bbox": [50, 30, 30, 30], "iscrowd": 1},
            ],
        }
        for number, image in enumerate(document["images"]):
            save_image(root / split / image["file_name"], noise(64, 96, number))
        edit(document)
        (root / split / "_annotations.coco.json").write_text(json.dumps(document))
    return root


def small_input(task):
    return (
        ("--input-img-h", 64, "--input-img-w", 128)
        if task == "yolov1"
        else ("--crop-size", 64, *("--crops-per-epoch", 8) * (task != "sar_classification"))
    )


BRIEF = "--weights", "none", "--batch-size", 2, "--epochs", 1, "--device", "cpu"
TINY = *BRIEF, "--crop-size", 64
TINY_DETECTOR = "detection", "train", "--model", "yolo11n", *TINY
