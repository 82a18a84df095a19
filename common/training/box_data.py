"""The checked and decoded data that both box tasks train on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from common import team
from common.boxes import Detections
from common.card import Category, ModelCard
from common.data.hold_out import HeldOut
from common.data.imagery import Reading
from common.data.labels.dataset import LabelledImage
from common.data.labels.decode import as_stored, box_census, check_boxes, decode_images, learnable, whole_images
from common.data.labels.formats import read_boxes
from common.data.partition import partition
from common.data.reading import fit_reading
from common.data.splits import find_data, merge_val, pick_split
from common.data.store import Store
from common.display.report import Evaluation
from common.errors import UserError
from common.inference.boxes import SCORING_FLOOR, BoxPredictor
from common.scoring.box_report import evaluate_boxes
from common.settings.running import ModelOptions
from common.settings.training import LabelledTrainSettings
from common.training.task import validation_backend


@dataclass
class BoxData:
    root: Path
    classes: list[Category]
    reading: Reading
    train: list[LabelledImage]
    store: Store
    val: list[LabelledImage]
    val_store: Store
    test: list[LabelledImage]
    held_out: HeldOut | None

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.store.key, self.val_store.key, self.classes)).encode())
        for image in (*self.train, *self.val):
            digest.update(image.boxes.tobytes() + image.labels.tobytes())
        return digest.hexdigest()

    def validate(
        self, card: ModelCard, network: nn.Module, device: torch.device
    ) -> tuple[Evaluation, list[Detections]]:
        predictor = BoxPredictor(card, [validation_backend(card, network, device)], ModelOptions(), SCORING_FLOOR)
        found = team.gather(boxes for _, boxes in predictor.stream(self.val_store.images(card.channels)))
        return evaluate_boxes(self.val, found, self.classes, self.val_store), found


def load_box_data(
    settings: LabelledTrainSettings, task: str, size: tuple[int, int] | None = None, merged_val: bool = False
) -> BoxData:
    """With a `size` (height, width), the training images are stored at that size; their boxes stay as they are."""
    root = find_data(settings.data, task)
    dataset = read_boxes(root, settings)
    splits = merge_val(dataset.splits) if merged_val else dataset.splits
    splits = whole_images(splits) if size else splits
    repairs = check_boxes([*pick_split(splits, "train", root), *splits.get("val", [])], settings.clip_boxes)
    parts = partition(splits, box_census, root, settings.val_fraction, settings.weights)
    reading = fit_reading(parts.train, settings, root, most_bands=3 if size else 255)
    store, val_store = decode_images(parts.train, reading, size), decode_images(parts.val, reading)
    train, val = learnable(as_stored(parts.train, store)), as_stored(parts.val, val_store)
    for name, images in (("training", train), ("validation", val)):
        if all(image.crowd.all() for image in images):
            raise UserError(f"The {name} images of {root} have no boxes. Label some, or change --val-fraction.")
    boxes = sum(len(image.boxes) for image in train)
    print(
        *repairs,
        f"{len(train):,} training images with {boxes:,} boxes of {len(dataset.classes)} classes; "
        f"{len(val):,} to validate",
        sep="\n",
    )
    test = splits.get("test", [])
    return BoxData(root, dataset.classes, reading, train, store, val, val_store, test, parts.held_out)
