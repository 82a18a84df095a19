"""The checked and decoded data that both box tasks train on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from common.boxes import Detections
from common.card import Category, ModelCard
from common.data.labels.dataset import LabelledImage
from common.data.labels.decode import decode_images, learnable
from common.data.labels.formats import read_boxes
from common.data.provenance import training_reading
from common.data.splits import find_data, merge_val, train_and_val
from common.data.store import Store
from common.display.report import Evaluation
from common.errors import UserError
from common.inference.backends import TorchBackend
from common.inference.boxes import SCORING_FLOOR, BoxPredictor
from common.scoring.box_report import evaluate_boxes
from common.settings import ModelOptions, TrainSettings


@dataclass
class BoxData:
    root: Path
    classes: list[Category]
    train: list[LabelledImage]
    store: Store
    val: list[LabelledImage]
    val_store: Store
    test: list[LabelledImage]

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.store.key, self.val_store.key, self.classes)).encode())
        for image in (*self.train, *self.val):
            digest.update(image.boxes.tobytes() + image.labels.tobytes())
        return digest.hexdigest()

    def validate(
        self, card: ModelCard, network: nn.Module, device: torch.device
    ) -> tuple[Evaluation, list[Detections]]:
        predictor = BoxPredictor(card, [TorchBackend(network, device)], ModelOptions(), SCORING_FLOOR)
        found = [boxes for _, boxes in predictor.stream(self.val_store.images())]
        return evaluate_boxes(self.val, found, self.classes, self.val_store), found


def load_box_data(
    settings: TrainSettings, task: str, size: tuple[int, int] | None = None, merged_val: bool = False
) -> BoxData:
    """With a `size` (height, width), the training images are stored at that size; their boxes stay as they are."""
    root = find_data(settings.data, task)
    dataset = read_boxes(root)
    splits = merge_val(dataset.splits) if merged_val else dataset.splits
    train, val = train_and_val(splits, root, settings.val_fraction)
    reading = training_reading(settings)
    store, val_store = decode_images(train, reading, size), decode_images(val, reading)
    train = learnable(train)
    for name, images in (("training", train), ("validation", val)):
        if all(image.crowd.all() for image in images):
            raise UserError(f"The {name} images of {root} have no boxes. Label some, or change --val-fraction.")
    boxes = sum(len(image.boxes) for image in train)
    print(
        f"{len(train):,} training images with {boxes:,} boxes of {len(dataset.classes)} classes; "
        f"{len(val):,} to validate"
    )
    return BoxData(root, dataset.classes, train, store, val, val_store, splits.get("test", []))
