"""The reference's road networks. All give one logit a pixel."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from common.backbones import create_timm
from common.card import ModelCard
from common.checkpoint import Pretrained
from common.masks.networks import MaskNetwork, build_mask_network, conv_norm_relu, reference_name
from common.transfer import take_bands

_VGG16 = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512, 512, 512, 512))


class SegNet(nn.Module):
    """VGG16, and its mirror image, which puts each value back where the pooling took it from."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_convolutions(widths) for widths in _VGG16)
        self.up = nn.ModuleList(_convolutions(widths[::-1]) for widths in [*_VGG16[:0:-1], (64, 64)])
        self.head = nn.Conv2d(64, 1, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        places = []
        for block in self.down:
            features, indices = functional.max_pool2d(block(features), 2, return_indices=True)
            places.append(indices)
        for block, indices in zip(self.up, reversed(places), strict=True):
            features = block(unpool(features, indices))
        logits: Tensor = self.head(features)
        return logits


def unpool(features: Tensor, indices: Tensor) -> Tensor:
    """`max_unpool2d` by 2, as a scatter, which every export format has."""
    count, channels, height, width = features.shape
    values = features.flatten(2)
    spread = values.new_zeros(count, channels, 4 * height * width).scatter(2, indices.flatten(2), values)
    return spread.view(count, channels, 2 * height, 2 * width)


def _convolutions(widths: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(*(conv_norm_relu(*step) for step in pairwise(widths)))


class LinkNet34(nn.Module):
    """LinkNet on ResNet34. D-LinkNet adds a dilated centre; NL-LinkNet, non-local blocks after two of the stages."""

    def __init__(self, pretrained: Pretrained, dilated_centre: bool, non_local: bool) -> None:
        super().__init__()
        self.encoder = create_timm("resnet34.a1_in1k", pretrained, features_only=True)
        extras = [_NonLocal(width) if non_local and width in (128, 256) else nn.Identity() for width in (64, 128, 256)]
        self.after_stage = nn.ModuleList([*extras, _DilatedCentre(512) if dilated_centre else nn.Identity()])
        self.up = nn.ModuleList(_decoder_block(*step) for step in pairwise((512, 256, 128, 64, 64)))
        self.head = nn.Sequential(
            nn.ConvTranspose2d(64, 32, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 1, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        resnet = self.encoder
        features, skips = resnet.maxpool(resnet.act1(resnet.bn1(resnet.conv1(images)))), []
        for number, extra in enumerate(self.after_stage, 1):
            features = extra(resnet[f"layer{number}"](features))
            skips.append(features)
        skips.pop()
        for block in self.up:
            features = block(features) + skips.pop() if skips else block(features)
        logits: Tensor = self.head(features)
        return logits


def _decoder_block(inputs: int, outputs: int) -> nn.Sequential:
    inner = inputs // 4
    enlarge = nn.ConvTranspose2d(inner, inner, 3, 2, padding=1, output_padding=1)
    return nn.Sequential(
        conv_norm_relu(inputs, inner, 1),
        enlarge,
        nn.BatchNorm2d(inner),
        nn.ReLU(inplace=True),
        conv_norm_relu(inner, outputs, 1),
    )


class _DilatedCentre(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.chain = nn.ModuleList(nn.Conv2d(width, width, 3, padding=rate, dilation=rate) for rate in (1, 2, 4, 8))

    def forward(self, features: Tensor) -> Tensor:
        total = features
        for convolution in self.chain:
            features = convolution(features).relu()
            total = total + features
        return total


class _NonLocal(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.theta, self.phi, self.g = (nn.Conv2d(width, width // 2, 1) for _ in range(3))
        self.out, self.norm = nn.Conv2d(width // 2, width, 1), nn.BatchNorm2d(width)
        nn.init.zeros_(self.norm.weight)  # It starts as the identity, which keeps the pretrained features.

    def forward(self, features: Tensor) -> Tensor:
        pooled = (functional.max_pool2d(projection(features), 2) for projection in (self.phi, self.g))
        query, key, value = (
            part.flatten(2).transpose(1, 2)[:, None].contiguous() for part in (self.theta(features), *pooled)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, scale=1.0)[:, 0].transpose(1, 2)
        count, _, height, width = features.shape
        result: Tensor = features + self.norm(self.out(mixed.reshape(count, -1, height, width)))
        return result


def build_network(card: ModelCard, pretrained: Pretrained = False) -> MaskNetwork:
    return take_bands(_for_three_bands(card, pretrained), card.channels)


def _for_three_bands(card: ModelCard, pretrained: Pretrained) -> MaskNetwork:
    name = reference_name(card.model)
    if name == "segnet":
        return MaskNetwork(SegNet())
    if name in ("dlinknet", "nllinknet"):
        body = LinkNet34(pretrained, dilated_centre=name == "dlinknet", non_local=name == "nllinknet")
        return MaskNetwork(body, body.encoder)
    return build_mask_network(card, 1, pretrained)
