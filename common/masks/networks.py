"""Mask networks: any timm encoder under an smp decoder, and the plain U-Net."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import segmentation_models_pytorch as smp
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from common.backbones import Normalise, early_parameters, with_timm
from common.card import ModelCard
from common.checkpoint import Pretrained
from common.transfer import Network


class MaskNetwork(Network):
    """Logits in training; otherwise `[N, classes, H, W]` probabilities."""

    def __init__(self, body: nn.Module, encoder: nn.Module | None = None) -> None:
        """`encoder` is the timm network within `body`, if it has one."""
        super().__init__()
        statistics: Any = getattr(
            encoder, "pretrained_cfg", {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        )
        self.normalise, self.body = Normalise(statistics), body
        self._encoders = [encoder] if encoder else []  # In a list, so that its weights are not saved twice.

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(self.normalise(images))
        if self.training:
            return logits
        logits = logits.float()
        return torch.cat([-logits, logits], 1).sigmoid() if logits.shape[1] == 1 else logits.softmax(1)

    def class_layers(self) -> list[tuple[nn.Module, int]]:
        return [([module for module in self.body.modules() if isinstance(module, nn.Conv2d)][-1], 1)]

    def backbone_parameters(self) -> list[nn.Parameter]:
        return [parameter for encoder in self._encoders for parameter in encoder.parameters()]

    def parameters_to_stride(self, stride: int) -> list[nn.Parameter]:
        return [parameter for encoder in self._encoders for parameter in early_parameters(encoder, stride)]


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Five levels of doubling width, with transposed convolutions on the way up."""

    def __init__(self, outputs: int, width: int) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        steps_up = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(_two_convolutions(*step) for step in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in steps_up)
        self.up = nn.ModuleList(_two_convolutions(*step) for step in steps_up)
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            features = block(functional.max_pool2d(features, 2) if skips else features)
            skips.append(features)
        for enlarge, block, skip in zip(self.enlarge, self.up, reversed(skips[:-1]), strict=True):
            features = block(torch.cat([skip, enlarge(features)], 1))
        logits: Tensor = self.head(features)
        return logits


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_norm_relu(inputs, outputs), conv_norm_relu(outputs, outputs))


def reference_name(model: str) -> str:
    """`D-LinkNet34`, `DLinkNet` and `dlinknet` are one network."""
    return model.lower().replace("-", "").replace("_", "").removesuffix("34")


def build_mask_network(card: ModelCard, outputs: int, pretrained: Pretrained) -> MaskNetwork:
    if reference_name(card.model) == "unet":
        return MaskNetwork(UNet(outputs, int(card.architecture["unet_width"])))
    decoder = card.architecture["decoder"]
    options = _width_options(decoder, int(card.architecture["decoder_width"]))
    body = with_timm(
        card.model,
        pretrained,
        lambda load, more: smp.create_model(
            decoder, f"tu-{card.model}", load or None, classes=outputs, **options, **more
        ),
    )
    return MaskNetwork(body, body.encoder.model)


def _width_options(decoder: str, width: int) -> Mapping[str, Any]:
    """smp's names for the width; at 256 all are at their defaults."""
    match decoder:
        case "unet" | "unetplusplus" | "manet":
            return {"decoder_channels": [width >> level for level in range(5)]}
        case "fpn":
            return {"decoder_pyramid_channels": width, "decoder_segmentation_channels": max(width // 64, 1) * 32}
        case "segformer":
            return {"decoder_segmentation_channels": width}
        case "pspnet":
            return {"psp_out_channels": 2 * width}
        case "linknet":
            return {}
        case _:
            return {"decoder_channels": width}
