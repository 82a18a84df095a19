"""Offline copies of a data set, made with training's own augmentation, or a sheet that previews them."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch

from common.data.labels import voc
from common.display.draw import draw_boxes, save_picture, sheet, with_legend
from common.files import new_folder
from common.training.box_copies import Copy, stage_copies, write_set
from common.training.box_data import load_box_data
from yolov1.config import AugmentConfig
from yolov1.data import GridBatches, apply_views


def augment_offline(config: AugmentConfig) -> None:
    size = config.input_img_w, config.input_img_h
    data = load_box_data(config, "yolov1", (size[1], size[0]))
    out, batches, rng = config.destination(data.root), GridBatches(data, config), np.random.default_rng(config.seed)
    torch.manual_seed(config.seed)

    def copy(index: int, _: int) -> Copy:
        batch, [(boxes, labels)] = batches.draw(rng, np.array([index]))
        pixels = apply_views(batch, config.augment)[0].mul(255).round().byte().permute(1, 2, 0).numpy()
        return pixels, boxes * (size * 2), labels

    if config.preview:
        shown = product(range(min(len(data.train), 3)), range(4))
        panels = [draw_boxes(*copy(*pair), data.classes) for pair in shown]
        save_picture(out / "preview.jpg", with_legend(sheet(panels, 4), data.classes))
        print(f"Wrote {out / 'preview.jpg'}")
        return
    with new_folder(out) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        write_set(data, stage_copies(data, [config.copies] * len(data.train), copy, Path(staging)), folder, voc.write)
    print(f"Wrote {out}")
