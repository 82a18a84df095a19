"""Stand-ins for networks that read red paint without error, so that the path around them has exact answers."""

import cv2
import numpy as np
import torch

from common.card import ModelCard
from common.checkpoint import Checkpoint
from common.data.labels.dataset import categories
from common.inference.backends import Backend


def ground(height, width):
    return np.full((height, width, 3), (30, 90, 30), np.uint8)


def paint_red(pixels, *boxes):
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 250, 20, 20
    return pixels


class Oracle(Backend):
    batch_pixels = 256 * 256 * 2

    def __init__(self, task, library=torch):
        self.task, self.library, self.seen = task, library, []

    def __call__(self, tiles):
        return self.library.asarray(self._read_paint(tiles))

    def _read_paint(self, tiles):
        self.seen += [tile.shape for tile in tiles]
        red = (tiles[..., 0] > 140) & (tiles[..., 2] < 100)
        if self.task != "detection":
            return np.stack([0.9 - 0.7 * red, 0.1 + 0.7 * red], 1).astype(np.float32)
        output = np.zeros((len(tiles), 6, 5000), np.float32)
        for index, mask in enumerate(red):
            facts = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)[2][1:, :4].T
            output[index, :4, : facts.shape[1]] = np.vstack([facts[:2] + facts[2:] / 2, facts[2:]])
            output[index, 5, : facts.shape[1]] = 0.9
        return output


def save_card(path, task, **facts):
    classes = categories([(0, "background"), (1 if task == "road_segmentation" else 7, "red <&>")])
    card = ModelCard(**{"task": task, "model": "oracle", "classes": classes, "tile_size": 256, "overlap": 64} | facts)
    Checkpoint(card, {}).save(path)
    return path
