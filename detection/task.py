"""Detection as the training loop sees it, and its scoring."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from common.card import ModelCard
from common.data.labels.decode import decode_images, learnable
from common.data.labels.formats import read_boxes
from common.data.provenance import imagery_facts, training_reading
from common.data.splits import find_data, is_generated, train_and_val
from common.display.report import Evaluation
from common.errors import UserError
from common.inference.backends import TorchBackend
from common.inference.boxes import SCORING_FLOOR, BoxPredictor
from common.scoring.box_report import evaluate_boxes
from common.settings import ModelOptions
from common.training.augment import jitter_colour, sampling_grid, warp
from common.training.task import Batch, validation_batches
from detection.config import TrainConfig
from detection.data import BoxBatches
from detection.loss import DetectionLoss
from detection.weights import initial_network


class DetectionTask:
    monitor = "map50_95"

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        self._config, self._device = config, device
        root = find_data(config.data, "detection")
        dataset = read_boxes(root)
        train, self._val = train_and_val(dataset.splits, root, config.val_fraction, lambda image: image.name)
        reading = training_reading(config)
        store, self._val_store = decode_images(train, reading), decode_images(self._val, reading)
        train = learnable(train)
        for name, images in (("training", train), ("validation", self._val)):
            if all(image.crowd.all() for image in images):
                raise UserError(f"The {name} images of {root} have no boxes. Label some, or raise --val-fraction.")
        self.card = ModelCard(
            task="detection",
            model=config.model.removesuffix(".pt"),
            architecture={"neck_width": config.neck_width},
            classes=dataset.classes,
            generated_data=is_generated(root),
            **imagery_facts(store, config),
        )
        detector = initial_network(self.card, config.weights)
        self.network: nn.Module = detector.to(device)
        self.backbone = detector.backbone_parameters()
        self.frozen: list[nn.Parameter] = []
        self._loss = DetectionLoss(detector, config)
        store.keep_on(device)
        self._batches = BoxBatches(train, store, config)
        self.batches_per_epoch = self._batches.count
        self.validation_batches = validation_batches(self._val_store, config)
        labels = [part.tobytes() for image in (*train, *self._val) for part in (image.boxes, image.labels)]
        self.fingerprint = hashlib.sha256(
            repr((store.key, self._val_store.key, self.card.names, labels)).encode()
        ).hexdigest()
        boxes = sum(len(image.boxes) for image in train)
        print(
            f"{len(train):,} training images with {boxes:,} boxes of {len(dataset.classes)} classes; {len(self._val):,} to validate"
        )

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        return self._batches.epoch(rng, progress)

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        grid = sampling_grid(batch["views"], batch["canvases"].shape[1], self._config.crop_size)
        return jitter_colour(warp(batch["canvases"], grid), self._config.augment), batch["targets"]

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return self._loss(outputs, targets)

    def validate(self, network: nn.Module) -> Evaluation:
        predictor = BoxPredictor(self.card, [TorchBackend(network, self._device)], ModelOptions(), SCORING_FLOOR)
        found = [boxes for _, boxes in predictor.stream(self._val_store.images())]
        return evaluate_boxes(self._val, found, self.card.classes, self._val_store)
