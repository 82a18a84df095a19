"""timm classifiers with a one-channel stem."""

import torch
from torch import Tensor, nn

from common.backbones import Normalise, create_timm
from common.card import ModelCard
from common.checkpoint import Pretrained
from common.errors import UserError
from common.transfer import Network

_SHORT_NAMES = {"mobilenetv2": "mobilenetv2_100.ra_in1k", "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k"}


class ChipNetwork(Network):
    """In training, logits of crops; otherwise probabilities of whole chips, of which it looks at the centre."""

    def __init__(self, card: ModelCard, pretrained: Pretrained) -> None:
        super().__init__()
        shape = card.architecture
        self.crop, name = int(shape["crop_size"]), _SHORT_NAMES.get(card.model, card.model)
        self.normalise = Normalise({"mean": [0.4], "std": [0.2]})
        self.body = create_timm(name, pretrained, in_chans=1, num_classes=len(card.classes))
        stem = next(module for module in self.body.modules() if isinstance(module, nn.Conv2d))
        stem.stride = (int(shape["stem_stride"]),) * 2
        self.fresh = [self.body.get_classifier(), *[stem] * bool(shape["fresh_stem"])]
        """The layers that start from random weights."""
        if shape["fresh_stem"]:
            stem.reset_parameters()
        try:
            with torch.no_grad():
                self.body.eval()(torch.zeros(1, 1, self.crop, self.crop))
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"{name} cannot take {self.crop} px chips at this stride. Change --crop-size or --stem-stride."
            ) from error
        self.body.train()

    def class_layers(self) -> list[tuple[nn.Module, int]]:
        layers = self.body.get_classifier().modules()
        return [(layer, 1) for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]

    def backbone_parameters(self) -> list[nn.Parameter]:
        fresh = {id(parameter) for layer in self.fresh for parameter in layer.parameters()}
        return [parameter for parameter in self.body.parameters() if id(parameter) not in fresh]

    def forward(self, chips: Tensor) -> Tensor:
        start = (int(chips.shape[-1]) - self.crop) // 2
        logits: Tensor = self.body(self.normalise(chips[:, :, start : start + self.crop, start : start + self.crop]))
        return logits if self.training else logits.float().softmax(1)


def build_network(card: ModelCard, pretrained: Pretrained = False) -> ChipNetwork:
    return ChipNetwork(card, pretrained)
