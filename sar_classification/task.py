"""SAR classification as the training loop sees it."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from common import team
from common.card import ModelCard
from common.checkpoint import initial_network
from common.data.splits import is_generated
from common.display.report import Evaluation
from common.settings.running import ModelOptions
from common.training.task import Batch, validation_backend
from sar_classification.augmentation import augment_chips
from sar_classification.config import TrainConfig
from sar_classification.data import draw_epoch, draws_of_classes, load_data
from sar_classification.models import build_network
from sar_classification.predictor import ChipPredictor
from sar_classification.scoring import score_chips


class ChipTask:
    monitor = "balanced_accuracy"
    fixed_shapes = True

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        self._config, self._device = config, device
        data = load_data(config)
        self._train, self._val = train, val = data.train, data.val
        self.card = ModelCard(
            task="sar_classification",
            model=config.model,
            architecture=config.model_dump(include={"crop_size", "stem_stride", "fresh_stem"}),
            classes=data.classes,
            bands="grey",
            stretch=(data.reading.stretch,) if data.reading.stretch else None,
            chip_reading={"decibels": data.reading.decibels, "given": data.reading.given},
            input_size=(config.chip_size, config.chip_size),
            val_fraction=config.val_fraction,
            generated_data=is_generated(data.root),
            **config.augment.model_dump(include={"flips", "turns"}),
        )
        network = initial_network(self.card, config.weights, build_network)
        self.network: nn.Module = network
        self.backbone = network.backbone_parameters()
        self.frozen: list[nn.Parameter] = []
        self._crop = network.crop
        self._draws = draws_of_classes(train.labels, len(data.classes), config)
        shares = torch.tensor(self._draws.clip(min=1) / self._draws.sum(), dtype=torch.float32, device=device)
        self._offsets = config.logit_adjustment * shares.log()
        self._one_hot = torch.eye(len(data.classes), device=device)
        train.store.keep_on(device)
        self.batches_per_epoch = math.ceil(self._draws.sum() / config.batch_size)
        self.validation_batches = len(val.labels) / config.batch_size
        labelled = b"".join(array.tobytes() for part in (train, val) for array in (part.indices, part.labels))
        self.held_out = data.held_out
        self.fingerprint = train.store.key + val.store.key + hashlib.sha256(labelled).hexdigest()
        print(
            f"{len(train.labels):,} training chips of {len(data.classes)} classes, "
            f"{self._draws.sum():,} draws an epoch; {len(val.labels):,} to validate"
        )

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        train = self._train
        order = draw_epoch(rng, train.labels, self._draws)
        for drawn in team.deal(np.resize(order, (self.batches_per_epoch, self._config.batch_size)), rng):
            yield {"chips": train.store.take(train.indices[drawn]), "labels": torch.from_numpy(train.labels[drawn])}

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return augment_chips(batch["chips"], self._one_hot[batch["labels"]], self._config.augment, self._crop)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Smoothing evenly would ask more of the rare classes than their offsets allow, and so favour them everywhere.
        smoothed = targets.lerp(self._offsets.softmax(0), self._config.label_smoothing)
        return functional.cross_entropy(outputs + self._offsets, smoothed)

    def validate(self, network: nn.Module) -> Evaluation:
        backend = validation_backend(self.card, network, self._device)
        return score_chips(ChipPredictor(self.card, [backend], ModelOptions()), self._val)
