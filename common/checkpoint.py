"""Checkpoint files: a model card and weights, as plain data that loads with `weights_only=True`."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from common.card import ModelCard, read_card
from common.errors import UserError, first_line
from common.files import atomic
from common.transfer import Network, load_matching

Pretrained = bool | Path
"""Whether a timm backbone starts from its published weights, or the file that holds them."""
N = TypeVar("N", bound=Network)


@dataclass
class Checkpoint:
    card: ModelCard
    weights: dict[str, Tensor]
    training: dict[str, Any] | None = None
    """What `--resume` needs; only `last.pt` has it."""

    def save(self, path: Path) -> None:
        content = {"card": self.card.model_dump(mode="json"), "weights": self.weights, "training": self.training}
        with atomic(path) as scratch, scratch.open("wb") as file:
            try:
                # Ultralytics replaces torch.save with one that tries again, after the bytes that did get written.
                torch.serialization.save(content, file)
            except RuntimeError as error:  # torch reports a failed write as a mismatch of positions.
                raise error.__context__ or error from None
            file.flush()
            os.fsync(file.fileno())

    def network(self) -> nn.Module:
        try:
            network = build_network(self.card)
            network.load_state_dict(self.weights)
        except (RuntimeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"The checkpoint's weights do not fit its model card ({first_line(error)}).") from error
        return network.eval()


def build_network(card: ModelCard) -> nn.Module:
    # The card's schema admits only the tasks' own names, so a file cannot pick what is imported.
    network: nn.Module = importlib.import_module(f"{card.task}.models").build_network(card)
    return network


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}. A run keeps its model in best.pt.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        card, weights, training = content["card"], content["weights"], content["training"]
    except Exception as error:  # A damaged or foreign file can fail anywhere in the unpickler.
        raise UserError(f"{path} is damaged or is not an Overflight checkpoint. Use a run's best.pt.") from error
    return Checkpoint(read_card(card, path), weights, training)


def initial_network(card: ModelCard, weights: str | None, build: Callable[[ModelCard, Pretrained], N]) -> N:
    """The network that `--weights` asks for. A checkpoint brings its own architecture, which replaces `card`'s."""
    if weights is None or weights == "pretrained":
        return _takes_tiles(build(card, weights is not None), card)
    path = Path(weights).expanduser()
    if path.suffix in (".safetensors", ".bin") and path.is_file():
        return _takes_tiles(build(card, path), card)
    checkpoint = load_checkpoint(path)
    if checkpoint.card.task != card.task:
        raise UserError(f"{path} is a {checkpoint.card.task} model. Give a {card.task} model as --weights.")
    card.model, card.architecture = checkpoint.card.model, checkpoint.card.architecture
    network = build(card, False)
    load_matching(network, checkpoint.weights, path, checkpoint.card.names, card.names)
    return network


def _takes_tiles(network: N, card: ModelCard) -> N:
    if card.input_size is None:
        try:
            with torch.no_grad():
                network.eval()(torch.zeros(1, card.channels, 64, 96))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"{card.model} cannot take tiles of any size ({first_line(error)}). Choose another --model."
            ) from error
    return network.train()


def download_failed(model: str, error: Exception) -> UserError:
    return UserError(
        f"The pretrained weights of {model} could not be downloaded ({first_line(error)}). "
        "Fetch them elsewhere and pass --weights FILE, choose another --model, or start from --weights none."
    )
