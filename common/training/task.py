"""What a task gives the loop."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from common.card import ModelCard
from common.data.hold_out import HeldOut
from common.data.store import Store
from common.display.report import Evaluation
from common.inference.backends import wanted_precision
from common.inference.torch_backend import TorchBackend
from common.settings.training import TiledTrainSettings

Batch = dict[str, Tensor]


class Task(Protocol):
    network: nn.Module
    backbone: list[nn.Parameter]
    """The parameters that pretrained weights fill."""
    frozen: list[nn.Parameter]
    """Those of them that stay as they are when the run starts from pretrained weights."""
    card: ModelCard
    monitor: str
    """The score that picks the best epoch."""
    fingerprint: str
    """Changes when the data does."""
    held_out: HeldOut | None
    """The validation split, if the data had none."""
    fixed_shapes: bool
    """Its batches never change shape and it never waits for the device, so a graph can hold all of a pass."""
    batches_per_epoch: int
    validation_batches: float
    """The validation split's size in training batches, from which a time limit estimates its cost."""

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        """One epoch. It runs on another thread, so all its randomness comes from `rng`."""

    def augment(self, batch: Batch) -> tuple[Tensor, Any]:
        """The network's input and the loss's targets, from a batch on the device."""

    def loss(self, outputs: Any, targets: Any) -> Tensor:
        """Called outside autocast, with fp32 outputs."""

    def validate(self, network: nn.Module) -> Evaluation: ...


def validation_batches(store: Store, settings: TiledTrainSettings) -> float:
    return store.pixel_count * (settings.zoom / settings.crop_size) ** 2 / settings.batch_size


def validation_backend(card: ModelCard, network: nn.Module, device: torch.device) -> TorchBackend:
    """At prediction's own precision, so that a run's scores are those of its model."""
    return TorchBackend(network, device, wanted_precision(card))
