"""Checkpoint files: a model card and weights, as plain data that loads with `weights_only=True`."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from common.card import FORMAT_VERSION, ModelCard
from common.errors import UserError, first_line
from common.files import atomic


@dataclass
class Checkpoint:
    card: ModelCard
    weights: dict[str, Tensor]
    training: dict[str, Any] | None = None
    """What `--resume` needs; only `last.pt` has it."""

    def save(self, path: Path) -> None:
        content = {"card": self.card.model_dump(mode="json"), "weights": self.weights, "training": self.training}
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())

    def network(self) -> nn.Module:
        # The card's schema admits only the tasks' own names, so a file cannot pick what is imported.
        network: nn.Module = importlib.import_module(f"{self.card.task}.models").build_network(self.card)
        network.load_state_dict(self.weights)
        return network.eval()


def read_card(values: Any, path: Path) -> ModelCard:
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this version reads {FORMAT_VERSION}. Upgrade Overflight.")
    try:
        return ModelCard.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{path} has no valid Overflight model card. Use a run's best.pt, or an export.") from error


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}. A run keeps its model in best.pt.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        card, weights, training = content["card"], content["weights"], content["training"]
    except Exception as error:  # A damaged or foreign file can fail anywhere in the unpickler.
        raise UserError(f"{path} is damaged or is not an Overflight checkpoint. Use a run's best.pt.") from error
    return Checkpoint(read_card(card, path), weights, training)


def adopt_checkpoint(path: Path, card: ModelCard) -> dict[str, Tensor]:
    """The weights of a checkpoint to start from. Its architecture replaces the one in `card`."""
    checkpoint = load_checkpoint(path)
    if checkpoint.card.task != card.task:
        raise UserError(f"{path} is a {checkpoint.card.task} model. Give a {card.task} model as --weights.")
    card.model, card.architecture = checkpoint.card.model, checkpoint.card.architecture
    return checkpoint.weights


def load_matching(network: nn.Module, weights: dict[str, Tensor], source: Path) -> None:
    """Start from another model's weights, except the layers that the number of classes changes."""
    own = network.state_dict()
    matching = {name: value for name, value in weights.items() if name in own and own[name].shape == value.shape}
    if len(matching) < 0.7 * len(own):
        raise UserError(f"{source} does not fit this network. Set --model to the one that it was trained as.")
    network.load_state_dict(matching, strict=False)


def download_failed(model: str, error: Exception) -> UserError:
    return UserError(
        f"The pretrained weights of {model} could not be downloaded ({first_line(error)}). "
        "Fetch them elsewhere and pass --weights FILE, choose another --model, or start from --weights none."
    )
