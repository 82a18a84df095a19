"""Detection as the training loop sees it, and its scoring."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from common.boxes import areas
from common.card import ModelCard
from common.data.labels.dataset import true_counts
from common.data.splits import is_generated
from common.display.report import Evaluation
from common.training.box_data import load_box_data
from common.training.class_weights import class_weights
from common.training.facts import imagery_facts
from common.training.task import Batch, validation_batches
from detection.config import TrainConfig
from detection.data import BoxBatches
from detection.loss import DetectionLoss
from detection.weights import initial_detector

_TINY_SIDE = 24


class DetectionTask:
    monitor = "map50_95"

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        self._device = device
        data = load_box_data(config, "detection")
        if config.offline.strategy:
            from detection.offline import with_copies

            data = with_copies(data, config)
        self._data = data
        self.card = ModelCard(
            task="detection",
            model=config.model.removesuffix(".pt"),
            architecture=config.model_dump(include={"neck_width", "stride_4_head"}),
            classes=data.classes,
            generated_data=is_generated(data.root),
            **imagery_facts(data.store, data.reading, config),
        )
        detector = initial_detector(self.card, config.weights)
        sides = np.sqrt(areas(np.concatenate([image.boxes for image in data.train]))) * config.zoom
        if np.percentile(sides, 90) < _TINY_SIDE:
            detector.start_small()
        self.network: nn.Module = detector.to(device)
        self.backbone = detector.backbone_parameters()
        self.frozen = detector.parameters_to_stride(config.freeze_to_stride * (self.card.band_count == 3))
        names = self.card.names
        boxes = true_counts(data.train, len(names)).sum(0)
        self._loss = DetectionLoss(detector, config, class_weights(boxes / boxes.sum(), names, config))
        data.store.keep_on(device)
        self.fixed_shapes = device.type == "cuda" and config.cuda_graph
        self._batches = BoxBatches(data.train, data.store, names, config, self.fixed_shapes)
        self.batches_per_epoch = self._batches.count
        self.validation_batches = validation_batches(data.val_store, config)
        self.fingerprint, self.held_out = data.fingerprint, data.held_out

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        return self._batches.epoch(rng, progress)

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._batches.crops(batch), batch["targets"]

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return self._loss(outputs, targets)

    def validate(self, network: nn.Module) -> Evaluation:
        return self._data.validate(self.card, network, self._device)[0]
