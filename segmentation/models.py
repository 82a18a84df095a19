"""Land cover's networks."""

from common.card import ModelCard
from common.masks.networks import MaskNetwork, build_mask_network


def build_network(card: ModelCard, pretrained: bool = False) -> MaskNetwork:
    return build_mask_network(card, len(card.classes), pretrained)
