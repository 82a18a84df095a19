"""Offline copies of a data set, made with training's own augmentation, or a sheet that previews them."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from common.data.labels import voc
from common.data.labels.dataset import LabelledImage
from common.display.draw import draw_boxes, save_picture, sheet, with_legend
from common.files import new_folder
from common.training.box_data import load_box_data
from yolov1.config import AugmentConfig
from yolov1.data import GridBatches, apply_views


def augment_offline(config: AugmentConfig) -> None:
    size = config.input_img_w, config.input_img_h
    data = load_box_data(config, "yolov1", (size[1], size[0]))
    out, batches, rng = config.destination(data.root), GridBatches(data, config), np.random.default_rng(config.seed)
    torch.manual_seed(config.seed)

    def copies(index: int, count: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        batch, objects = batches.draw(rng, np.full(count, index))
        images = apply_views(batch, config.augment).mul(255).round().byte().permute(0, 2, 3, 1).numpy()
        return [(image, boxes * (size * 2), labels) for image, (boxes, labels) in zip(images, objects, strict=True)]

    if config.preview:
        panels = [
            draw_boxes(*copy, data.classes) for index in range(min(len(data.train), 3)) for copy in copies(index, 4)
        ]
        save_picture(out / "preview.jpg", with_legend(sheet(panels, 4), data.classes))
        print(f"Wrote {out / 'preview.jpg'}")
        return
    train = list(data.train)
    with new_folder(out) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        for index, source in enumerate(tqdm(data.train if config.copies else [], "augmenting", leave=False)):
            for number, (pixels, boxes, labels) in enumerate(copies(index, config.copies), 1):
                name = Path(source.name).with_suffix(f".aug{number}.jpg").as_posix()
                save_picture(path := Path(staging, f"{len(train)}.jpg"), pixels)
                train.append(LabelledImage(path, name, len(train), size, boxes, labels, np.zeros(len(labels), bool)))
        data.write(train[len(data.train) :], folder, voc.write)
    print(f"Wrote {len(train):,} training images and {len(data.val):,} unchanged ones to validate on to {out}")
