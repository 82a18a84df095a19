"""Each task's settings and its object for the loop, by name."""

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from common.config import find_config, merge, parse, resolve
from common.training.task import Task

_MAKERS = {"detection": "DetectionTask", "sar_classification": "ChipTask", "yolov1": "YoloTask"}
_CONFIG_WORDS = {
    "cadot": "detection",
    "road": "road_segmentation",
    "voc": "yolov1",
    "sar": "sar_classification",
    "mstar": "sar_classification",
}


def task_of(config: str) -> str:
    stem = find_config(config).stem
    return (
        stem
        if stem in _MAKERS
        else next((task for word, task in _CONFIG_WORDS.items() if word in stem), "segmentation")
    )


def settings_of(config: str, flags: Sequence[object], device: torch.device) -> Any:
    """As training on this device would have them."""
    schema = importlib.import_module(f"{task_of(config)}.config").TrainConfig
    settings = parse(schema, list(map(str, flags)), config)
    return resolve(schema, None, merge(settings.model_dump(), settings.on_cpu if device.type == "cpu" else {}))


def make_task(config: str, settings: Any, device: torch.device) -> Task:
    name = task_of(config)
    task: Task = getattr(importlib.import_module(f"{name}.task"), _MAKERS.get(name, "make_task"))(settings, device)
    return task
