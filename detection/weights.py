"""Where a detector's first weights come from: COCO's, timm's, or a checkpoint of ours or of Ultralytics."""

import re
import zipfile
from pathlib import Path
from typing import Any

import requests
from torch import Tensor

from common.cache import cache_folder
from common.card import ModelCard
from common.checkpoint import download_failed, initial_network
from common.data.download import download
from common.errors import UserError
from common.transfer import load_matching
from detection.models import YOLO_NAME, Detector, build_network

OFFICIAL_WEIGHTS = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


def initial_detector(card: ModelCard, weights: str | None) -> Detector:
    """A checkpoint brings its own architecture, which replaces the one in `card`."""
    path = Path(weights or "").expanduser()
    if weights == "pretrained" and YOLO_NAME.fullmatch(card.model):
        path = _official(card.model)
    elif path.name == weights and YOLO_NAME.fullmatch(path.stem) and not path.exists():
        path = _official(path.stem)
    if not _is_ultralytics(path):
        card.architecture["first_class_count"] = len(card.classes)
        return initial_network(card, str(path) if path.is_file() else weights, build_network)
    card.model, source = _read_ultralytics(path)
    state, branches = source.float().state_dict(), source.model[-1].cv3
    # As many classes as its head is wide give a head of that width.
    card.architecture["first_class_count"] = branches[0][-1].in_channels
    card.architecture["stride_4_head"] = card.architecture.get("stride_4_head") or len(branches) == 4
    network = build_network(card)
    if len(network.strides) > len(branches):
        state = _behind_a_finer_level(state, len(network.model) - 1)
    load_matching(network, state, path, [str(source.names[at]) for at in range(len(source.names))], card.names)
    return network


def _behind_a_finer_level(state: dict[str, Tensor], head: int) -> dict[str, Tensor]:
    """A stock head's branches, under the names that they have beside one of stride 4."""
    branch = re.compile(r"model\.\d+\.((?:one2one_)?cv[23])\.(\d)\.(?=\d)")
    return {
        branch.sub(lambda found: f"model.{head}.{found[1]}.{int(found[2]) + 1}.", name): value
        for name, value in state.items()
    }


def _official(name: str) -> Path:
    try:
        return download(f"{OFFICIAL_WEIGHTS}/{name}.pt", cache_folder("weights") / f"{name}.pt")
    except requests.RequestException as error:
        raise download_failed(name, error) from error


def _is_ultralytics(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(
            b"ultralytics.nn." in archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl")
        )


def _read_ultralytics(path: Path) -> tuple[str, Any]:
    from ultralytics.nn.tasks import torch_safe_load

    try:
        content, _ = torch_safe_load(str(path.resolve()), safe_only=True)
        model = content.get("ema") or content["model"]
    except Exception as error:  # Ultralytics turns the unpickler's errors into several kinds of its own.
        raise UserError(
            f"{path} is damaged, or holds more than an Ultralytics network, so it was not loaded."
        ) from error
    # The file is named for the family alone (yolo11.yaml) or with its scale (yolo11n.yaml).
    family = Path(str(model.yaml.get("yaml_file", ""))).stem.rstrip("nsmlx")
    name = f"{family}{model.yaml.get('scale', '')}"
    if not YOLO_NAME.fullmatch(name):
        raise UserError(f"{path} is not a stock YOLO11 or YOLO26 detector. Give one of those as --weights.")
    return name, model
