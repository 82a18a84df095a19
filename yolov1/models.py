"""YOLOv1's networks: a backbone that shrinks the image 32 times, and a head that fills the S x S grid.

Each cell holds B boxes of (x, y, root of width, root of height, confidence), and then C class probabilities.
x and y are fractions of the cell; width and height are fractions of the image.
"""

import math
from collections.abc import Sequence

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from common.backbones import Normalise, create_timm
from common.card import ModelCard
from common.checkpoint import Pretrained
from common.transfer import Network

POOL = None
# (kernel, filters, stride). The paper's last four convolutions belong to its head.
_DARKNET24 = [
    *[(7, 64, 2), POOL],
    *[(3, 192, 1), POOL],
    *[(1, 128, 1), (3, 256, 1), (1, 256, 1), (3, 512, 1), POOL],
    *[(1, 256, 1), (3, 512, 1)] * 4,
    *[(1, 512, 1), (3, 1024, 1), POOL],
    *[(1, 512, 1), (3, 1024, 1)] * 2,
]
_DARKNET19 = [
    *[(3, 32, 1), POOL],
    *[(3, 64, 1), POOL],
    *[(3, 128, 1), (1, 64, 1), (3, 128, 1), POOL],
    *[(3, 256, 1), (1, 128, 1), (3, 256, 1), POOL],
    *[(3, 512, 1), (1, 256, 1), (3, 512, 1), (1, 256, 1), (3, 512, 1), POOL],
    *[(3, 1024, 1), (1, 512, 1), (3, 1024, 1), (1, 512, 1), (3, 1024, 1)],
]
_HEAD = [(3, 1024, 1), (3, 1024, 2), (3, 1024, 1), (3, 1024, 1)]
_LEAK = 0.1


def _stack(channels: int, layers: Sequence[tuple[int, int, int] | None], normalise: bool) -> nn.Sequential:
    stack = nn.Sequential()
    for layer in layers:
        if layer is None:
            stack.append(nn.MaxPool2d(2))
            continue
        kernel, filters, stride = layer
        convolution = nn.Conv2d(channels, filters, kernel, stride, kernel // 2, bias=not normalise)
        if not normalise:  # With torch's default, the signal would die out in so deep a stack.
            nn.init.kaiming_normal_(convolution.weight, _LEAK)
        stack.extend([convolution, *[nn.BatchNorm2d(filters)] * normalise, nn.LeakyReLU(_LEAK, inplace=True)])
        channels = filters
    return stack


class Darknet(nn.Module):
    def __init__(self, layers: Sequence[tuple[int, int, int] | None], normalise: bool) -> None:
        super().__init__()
        last_pool = max(index for index, layer in enumerate(layers) if layer is POOL)
        self.channels = [next(layer for layer in reversed(part) if layer)[1] for part in (layers[:last_pool], layers)]
        self.to_stride_16 = _stack(3, layers[:last_pool], normalise)
        self.to_stride_32 = _stack(self.channels[0], layers[last_pool:], normalise)

    def forward(self, images: Tensor) -> list[Tensor]:
        finer = self.to_stride_16(images)
        return [finer, self.to_stride_32(finer)]


class ConnectedHead(nn.Module):
    """The paper's: every cell sees the whole image, and the outputs are linear."""

    def __init__(
        self, channels: int, size: tuple[int, int], grid: int, outputs: int, dropout: float, normalise: bool
    ) -> None:
        super().__init__()
        self.grid = grid
        self.convolutions = _stack(channels, _HEAD, normalise)
        features = 1024 * math.prod(math.ceil(side / 64) for side in size)
        last = nn.Linear(4096, grid * grid * outputs)
        nn.init.normal_(last.weight, std=1e-3)
        nn.init.constant_(last.bias, 0.25)  # Boxes of no size overlap nothing, so none would be responsible.
        self.connected = nn.Sequential(
            nn.Flatten(), nn.Linear(features, 4096), nn.LeakyReLU(_LEAK), nn.Dropout(dropout), last
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        cells: Tensor = self.connected(self.convolutions(levels[-1]))
        return cells.float().reshape(cells.shape[0], self.grid, self.grid, -1)


class ConvolutionalHead(nn.Module):
    """The same weights for every cell, which needs far less data, and outputs kept within 0..1.

    It reads the features of stride 16 too: those of stride 32 cannot place an object within a small cell.
    """

    def __init__(self, channels: Sequence[int], grid: int, boxes_per_cell: int, outputs: int) -> None:
        super().__init__()
        self.grid = grid
        self.entries = nn.ModuleList(_stack(width, [(1, 128, 1)], normalise=True) for width in channels)
        last = nn.Conv2d(256, outputs, 1)
        # Boxes start a cell wide and unsure, or the first steps would go to silencing the empty cells.
        size = -math.log(math.sqrt(max(grid, 2)) - 1)
        last.bias = nn.Parameter(
            torch.tensor([0, 0, size, size, -3] * boxes_per_cell + [0.0] * (outputs - 5 * boxes_per_cell))
        )
        nn.init.normal_(last.weight, std=0.01)
        self.layers = _stack(256, [(3, 256, 1)] * 2, normalise=True).append(last)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        entered = (entry(level) for entry, level in zip(self.entries, levels, strict=True))
        on_grid = [functional.interpolate(level, (self.grid, self.grid), mode="bilinear") for level in entered]
        cells: Tensor = self.layers(torch.cat(on_grid, 1))
        return cells.float().sigmoid().permute(0, 2, 3, 1)


class YoloV1(Network):
    """The `[N, S, S, 5B + C]` grid in training; else `[N, 4 + C, S * S * B]` centred pixel boxes and scores."""

    def __init__(self, card: ModelCard, pretrained: Pretrained) -> None:
        super().__init__()
        assert card.input_size is not None
        self.size, shape = card.input_size, card.architecture
        self.boxes_per_cell, grid = int(shape["boxes_per_cell"]), int(shape["grid"])
        self.normalise = Normalise({"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD})
        batch_norm = card.model != "darknet24"  # The paper's network has none.
        self.backbone: nn.Module
        if card.model.startswith("darknet"):
            darknet = Darknet(_DARKNET19 if batch_norm else _DARKNET24, batch_norm)
            self.backbone, channels = darknet, darknet.channels
        else:
            resnet = create_timm(f"{card.model}.a1_in1k", pretrained, features_only=True, out_indices=(3, 4))
            self.backbone, channels = resnet, resnet.feature_info.channels()
        outputs = 5 * self.boxes_per_cell + len(card.classes)
        self.head: ConnectedHead | ConvolutionalHead
        if shape["head"] == "connected":
            self.head = ConnectedHead(channels[-1], self.size, grid, outputs, float(shape["dropout"]), batch_norm)
        else:
            self.head = ConvolutionalHead(channels, grid, self.boxes_per_cell, outputs)

    def class_layers(self) -> list[tuple[nn.Module, int]]:
        head = self.head
        return [(head.connected[-1], head.grid**2) if isinstance(head, ConnectedHead) else (head.layers[-1], 1)]

    def forward(self, images: Tensor) -> Tensor:
        cells: Tensor = self.head(self.backbone(self.normalise(images)))
        return cells if self.training else decode(cells, self.boxes_per_cell, self.size)


def split_cells(cells: Tensor, boxes_per_cell: int) -> tuple[Tensor, Tensor]:
    """The `[N, S, S, B, 5]` boxes and the `[N, S, S, C]` class probabilities."""
    boxes = cells[..., : 5 * boxes_per_cell].reshape(*cells.shape[:3], boxes_per_cell, 5)
    return boxes, cells[..., 5 * boxes_per_cell :]


def decode(cells: Tensor, boxes_per_cell: int, size: tuple[int, int]) -> Tensor:
    boxes, classes = split_cells(cells, boxes_per_cell)
    grid = int(cells.shape[1])
    steps = torch.arange(grid, device=cells.device).float()
    x, y = (boxes[..., 0] + steps[:, None]) / grid, (boxes[..., 1] + steps[:, None, None]) / grid
    height, width = size
    pixels = torch.stack([x * width, y * height, boxes[..., 2] ** 2 * width, boxes[..., 3] ** 2 * height], -1)
    # Linear outputs can be negative, and two negatives must not make a score.
    scores = boxes[..., 4:].clamp(0, 1) * classes[..., None, :].clamp(0, 1)
    return torch.cat([pixels, scores], -1).flatten(1, 3).transpose(1, 2)


def build_network(card: ModelCard, pretrained: Pretrained = False) -> YoloV1:
    return YoloV1(card, pretrained)
