"""A YOLO checkpoint as a file that stock Ultralytics loads."""

from pathlib import Path

import torch

from common.checkpoint import Checkpoint
from common.device import to_unit_range
from common.errors import UserError
from common.inference.export import check_export
from detection.models import YOLO_NAME, stock_model


def write_ultralytics(checkpoint: Checkpoint, path: Path) -> None:
    from ultralytics import YOLO

    card = checkpoint.card
    if not YOLO_NAME.fullmatch(card.model):
        raise UserError(f"Ultralytics cannot load a network on the backbone {card.model}. Use --format onnx.")
    model = stock_model(card)
    model.load_state_dict(checkpoint.weights)
    model.names = dict(enumerate(card.names))
    torch.save({"model": model.eval(), "train_args": {"task": "detect", "imgsz": 512}, "epoch": -1}, path)
    loaded = YOLO(path).model
    with torch.no_grad():
        check_export(card, checkpoint.network(), lambda tiles: loaded(to_unit_range(torch.from_numpy(tiles)))[0], None)
