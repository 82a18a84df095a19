"""TorchScript files are programs. Ours also say where their weights lie, so that they can be used without being run."""

import hashlib
import json
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from common.card import CARD_KEY, ModelCard, read_card
from common.checkpoint import Checkpoint, build_network

_WEIGHTS_KEY = "weights"


def save_traced(traced: nn.Module, network: nn.Module, card: ModelCard, path: Path) -> None:
    digests = {name: _digest(value.numpy().tobytes()) for name, value in network.state_dict().items()}
    torch.jit.save(traced, path, {CARD_KEY: card.model_dump_json(), _WEIGHTS_KEY: json.dumps(digests)})


def is_traced(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(f"/extra/{CARD_KEY}") for name in archive.namelist())


def read_traced(path: Path) -> Checkpoint:
    with zipfile.ZipFile(path) as archive:
        # Weights are stored as they are, so a compressed entry cannot swell in memory here.
        plain = [entry for entry in archive.infolist() if entry.file_size <= path.stat().st_size]
        contents = {entry.filename.partition("/")[2]: archive.read(entry) for entry in plain}
    card = read_card(json.loads(contents[f"extra/{CARD_KEY}"]), path)
    digests = json.loads(contents[f"extra/{_WEIGHTS_KEY}"])
    stored = {_digest(content): content for name, content in contents.items() if name.startswith("data/")}
    weights: dict[str, Tensor] = {
        name: torch.frombuffer(bytearray(stored[digests[name]]), dtype=like.dtype).view(like.shape)
        for name, like in build_network(card).state_dict().items()
    }
    return Checkpoint(card, weights)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
