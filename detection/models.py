"""Ultralytics' YOLO networks, and timm backbones under a YOLO neck and head."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional

from common.backbones import Normalise, create_timm, early_parameters
from common.card import ModelCard
from common.checkpoint import Pretrained
from common.errors import UserError
from common.threads import cpu_cores
from common.transfer import Network, take_bands

# Importing Ultralytics turns off OpenCV's threads, and leaves child processes one thread.
_had_thread_limit = "OMP_NUM_THREADS" in os.environ
from ultralytics.nn.modules import SPPF, C3k2, Conv, Detect  # noqa: E402
from ultralytics.nn.tasks import DetectionModel, yaml_model_load  # noqa: E402

cv2.setNumThreads(cpu_cores())
if not _had_thread_limit:
    os.environ.pop("OMP_NUM_THREADS", None)

YOLO_NAME = re.compile(r"yolo(11|12|26|v8)[nsmlx]")


class Detector(Network):
    """In training, what the loss takes; else `[N, 4 + classes, anchors]` of centred boxes and scores."""

    model: nn.Sequential
    """Named as in Ultralytics, whose checkpoints expect the head last in it."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.model = layers
        self.strides = self.head.stride.int().tolist()
        for module in layers.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 0.1  # Ultralytics' 0.03 lags far behind the weights in a short run.

    @property
    def head(self) -> Detect:
        return self.model[-1]

    def start_small(self) -> None:
        """Make an untrained head's boxes about two cells wide. They start fifteen wide, which overlaps a tiny object so
        little that no anchor is given to it."""
        for branch in self.head.cv2:
            bias = branch[-1].bias.data.view(4, -1)
            if bias.shape[1] > 1 and bias.std() == 0:  # A trained head's bins differ.
                bias -= 0.7 * torch.arange(bias.shape[1])

    def class_layers(self) -> list[tuple[nn.Module, int]]:
        return [(branch[-1], 1) for branch in _class_branches(self.head)]

    def backbone_parameters(self) -> list[nn.Parameter]:
        raise NotImplementedError

    def parameters_to_stride(self, stride: int) -> list[nn.Parameter]:
        return []

    def pyramid(self, images: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor | dict:
        levels = self.pyramid(images)
        if self.training:
            return self.head(levels)
        # YOLO26's second head, which needs no suppression, scores lower and is used in training only.
        decoded = [
            _decode(boxes(level), scores(level), stride)
            for level, boxes, scores, stride in zip(levels, self.head.cv2, self.head.cv3, self.strides, strict=True)
        ]
        return torch.cat(decoded, 2)


def anchor_points(level: Tensor) -> Tensor:
    """The `[2, cells]` centres of a level's cells."""
    rows, columns = (torch.arange(side, device=level.device).float() + 0.5 for side in level.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1)


def expected_distances(spreads: Tensor) -> Tensor:
    """From `[N, 4 * bins, anchors]` logits, the `[N, 4, anchors]` distances to a box's sides, in cells."""
    if (bins := int(spreads.shape[1]) // 4) == 1:
        return spreads
    shares = spreads.reshape(spreads.shape[0], 4, bins, -1).softmax(2)
    return (shares * torch.arange(bins, device=spreads.device).float()[:, None]).sum(2)


def _decode(distances: Tensor, logits: Tensor, stride: int) -> Tensor:
    """One level's boxes, in fp32: half precision cannot tell neighbouring pixels apart across a tile."""
    anchors, distances = anchor_points(logits), expected_distances(distances.float().flatten(2))
    before, after = distances[:, :2], distances[:, 2:]
    boxes = torch.cat([anchors + (after - before) / 2, before + after], 1) * stride
    return torch.cat([boxes, logits.float().flatten(2).sigmoid()], 1)


def stock_model(card: ModelCard) -> DetectionModel:
    layout = yaml_model_load(f"{card.model}.yaml")
    if card.architecture.get("stride_4_head"):
        # The branch comes after the stock layers, which keep their names and so their pretrained weights. It is as wide
        # as the next level, since the finest one sets the width of the whole head.
        *neck, (levels, *head) = layout["head"]
        branch = [
            [levels[0], 1, "nn.Upsample", [None, 2, "nearest"]],
            [[-1, 2], 1, "Concat", [1]],
            [-1, 2, "C3k2", [256]],
        ]
        finest = len(layout["backbone"]) + len(neck) + len(branch) - 1
        layout["head"] = [*neck, *branch, [[finest, *levels], *head]]
    model = DetectionModel(layout, ch=card.channels, nc=_first_class_count(card), verbose=False)
    _set_classes(model.model[-1], len(card.classes))
    model.yaml["nc"] = len(card.classes)
    return model


def _first_class_count(card: ModelCard) -> int:
    """The head's width follows from the number of classes, so a fine-tuned one keeps that of its first weights."""
    return int(card.architecture.get("first_class_count", len(card.classes)))


def _class_branches(head: Detect) -> list[Any]:
    return [*head.cv3, *getattr(head, "one2one_cv3", [])]


def _set_classes(head: Detect, count: int) -> None:
    for branch in _class_branches(head) if count != head.nc else []:
        branch[-1] = nn.Conv2d(branch[-1].in_channels, count, 1)
    head.nc, head.no = count, head.no + count - head.nc
    head.bias_init()


class YoloDetector(Detector):
    def __init__(self, card: ModelCard) -> None:
        source = stock_model(card)
        super().__init__(source.model)
        self._backbone_layers = len(source.yaml["backbone"])
        self._kept = set(source.save)

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model[: self._backbone_layers].parameters())

    def pyramid(self, images: Tensor) -> list[Tensor]:
        outputs = {-1: images}
        for index, layer in enumerate(list(self.model)[:-1]):
            sources: Any = layer.f
            outputs[-1] = layer(outputs[sources] if isinstance(sources, int) else [outputs[key] for key in sources])
            if index in self._kept:
                outputs[index] = outputs[-1]
        return [outputs[index] for index in self.head.f]


class TimmDetector(Detector):
    def __init__(self, card: ModelCard, pretrained: Pretrained) -> None:
        backbone = create_timm(card.model, pretrained, features_only=True)
        strides = [4, 8, 16, 32] if card.architecture.get("stride_4_head") else [8, 16, 32]
        reductions = backbone.feature_info.reduction()
        if not set(strides) <= set(reductions):
            raise UserError(
                f"{card.model} has strides {reductions}, and the head needs {strides}. Choose another --model."
            )
        self._levels = [reductions.index(stride) for stride in strides]
        self._channels_last = getattr(backbone, "output_fmt", None) == "NHWC"
        widths = [int(card.architecture["neck_width"]) * stride // 8 for stride in strides]
        neck = _Neck([backbone.feature_info.channels()[level] for level in self._levels], widths)
        Detect.legacy = False  # Class-level state, which building a YOLOv8 flips.
        head = Detect(_first_class_count(card), ch=widths)
        head.stride = torch.tensor(strides).float()
        _set_classes(head, len(card.classes))
        super().__init__(nn.Sequential(Normalise(backbone.pretrained_cfg), backbone, neck, head))

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model[1].parameters())

    def parameters_to_stride(self, stride: int) -> list[nn.Parameter]:
        return early_parameters(self.model[1], stride)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        features = self.model[1](self.model[0](images))
        levels = [
            features[level].permute(0, 3, 1, 2) if self._channels_last else features[level] for level in self._levels
        ]
        outputs: list[Tensor] = self.model[2](levels)
        return outputs


class _Neck(nn.Module):
    """YOLO11's path down the pyramid and up again. Levels run from fine to coarse."""

    def __init__(self, channels: list[int], widths: list[int]) -> None:
        super().__init__()
        self.entries = nn.ModuleList(Conv(inputs, width, 1) for inputs, width in zip(channels, widths, strict=True))
        self.pooling = SPPF(widths[-1], widths[-1])
        self.to_fine = nn.ModuleList(C3k2(fine + coarse, fine) for fine, coarse in pairwise(widths))
        self.reductions = nn.ModuleList(Conv(fine, fine, 3, 2) for fine in widths[:-1])
        self.to_coarse = nn.ModuleList(C3k2(fine + coarse, coarse) for fine, coarse in pairwise(widths))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [entry(feature) for entry, feature in zip(self.entries, features, strict=True)]
        levels[-1] = self.pooling(levels[-1])
        for fine in reversed(range(len(levels) - 1)):
            enlarged = functional.interpolate(levels[fine + 1], scale_factor=2.0)
            levels[fine] = self.to_fine[fine](torch.cat([enlarged, levels[fine]], 1))
        for fine in range(len(levels) - 1):
            levels[fine + 1] = self.to_coarse[fine](
                torch.cat([self.reductions[fine](levels[fine]), levels[fine + 1]], 1)
            )
        return levels


def build_network(card: ModelCard, pretrained: Pretrained = False) -> Detector:
    """`pretrained` applies to a timm backbone; `detection.weights` fills YOLO networks."""
    if YOLO_NAME.fullmatch(card.model):
        if isinstance(pretrained, Path):
            raise UserError(f"{pretrained} can only fill a timm backbone. Set --model to it, or give a .pt file.")
        return YoloDetector(card)
    if card.model.startswith("yolo"):
        raise UserError(f'There is no model "{card.model}". Use yolo11 or yolo26 with n, s, m, l or x, as in yolo11n.')
    return take_bands(TimmDetector(card, pretrained), card.channels)
