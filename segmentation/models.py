"""Land cover's networks."""

from common.card import ModelCard
from common.checkpoint import Pretrained
from common.masks.networks import MaskNetwork, build_mask_network


def build_network(card: ModelCard, pretrained: Pretrained = False) -> MaskNetwork:
    return build_mask_network(card, len(card.classes), pretrained)
