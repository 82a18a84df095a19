"""Land cover and roads as the training loop sees them."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from common.card import ModelCard, TaskName
from common.checkpoint import Pretrained, initial_network
from common.data.splits import is_generated
from common.display.report import Evaluation
from common.errors import UserError
from common.inference.masks import MaskPredictor
from common.masks.crops import CropBatches
from common.masks.data import MaskData
from common.masks.losses import MaskLoss
from common.masks.networks import MaskNetwork
from common.masks.scoring import ExtraScore, score_masks
from common.masks.settings import MaskTrainSettings
from common.settings.running import ModelOptions
from common.training.augment import jitter_colour, sampling_grid, warp
from common.training.class_weights import class_weights
from common.training.facts import imagery_facts
from common.training.task import Batch, validation_backend, validation_batches


class MaskTask:
    fixed_shapes = False

    def __init__(
        self,
        task: TaskName,
        settings: MaskTrainSettings,
        device: torch.device,
        data: MaskData,
        build_network: Callable[[ModelCard, Pretrained], MaskNetwork],
        extra_score: ExtraScore | None = None,
    ) -> None:
        self._settings, self._device, self._extra_score = settings, device, extra_score
        self._val_names = [name for sample in data.parts.val for name in sample.names]
        self.monitor = extra_score.name if extra_score else "miou"
        store, self._val_store = data.decode_train(), data.decode_val()
        self._batches = CropBatches(store, len(data.classes), settings)
        shares = self._batches.shares
        if np.count_nonzero(shares) < 2:
            raise UserError(f"The training masks of {data.root} hold fewer than two classes. Check their values.")
        self.card = ModelCard(
            task=task,
            model=settings.model,
            architecture=settings.model_dump(include={"decoder", "decoder_width", "unet_width"}),
            classes=data.classes,
            mask_coding=data.coding.model_dump(mode="json"),
            generated_data=is_generated(data.root),
            **imagery_facts(store, data.reading, settings),
        )
        network = initial_network(self.card, settings.weights, build_network)
        self.network: nn.Module = network
        self.backbone = network.backbone_parameters()
        self.frozen = network.parameters_to_stride(settings.freeze_to_stride * (self.card.band_count == 3))
        self._loss = MaskLoss(
            settings.loss, class_weights(shares, self.card.names, settings).to(device), settings.focal_gamma
        )
        store.keep_on(device)
        self.batches_per_epoch = self._batches.count
        self.validation_batches = validation_batches(self._val_store, settings)
        self.held_out = data.parts.held_out
        self.fingerprint = store.key + self._val_store.key
        listed = ", ".join(f"{name} {share:.1%}" for name, share in zip(self.card.names, shares, strict=True))
        print(f"{len(store):,} training images ({listed}); {len(self._val_store):,} to validate")

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        return self._batches.epoch(rng)

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        canvases = batch["canvases"]
        grid = sampling_grid(batch["views"], canvases.shape[1], self._settings.crop_size)
        labels = warp(canvases[..., -1:], grid, "nearest")[:, 0].long()
        return jitter_colour(warp(canvases[..., :-1], grid), self._settings.augment), labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._loss(outputs, targets)

    def validate(self, network: nn.Module) -> Evaluation:
        backend = validation_backend(self.card, network, self._device)
        predictor = MaskPredictor(self.card, [backend], ModelOptions())
        return score_masks(predictor, self._val_store, self._val_names, self._extra_score)
