"""Land cover's training and scoring."""

import torch

from common.masks.task import MaskTask
from segmentation.config import TrainConfig
from segmentation.data import load_data
from segmentation.models import build_network


def make_task(config: TrainConfig, device: torch.device) -> MaskTask:
    return MaskTask("segmentation", config, device, load_data(config), build_network)
