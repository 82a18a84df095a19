"""Roads as a mask task, scored by the challenge's patch F1."""

import torch

from common.masks.task import MaskTask
from road_segmentation.config import TrainConfig
from road_segmentation.data import load_data
from road_segmentation.models import build_network
from road_segmentation.patches import PatchF1


def make_task(config: TrainConfig, device: torch.device) -> MaskTask:
    data = load_data(config)
    return MaskTask("road_segmentation", config, device, data, build_network, PatchF1(data.parts.val, data.coding))
