"""Land cover's networks."""

from common.card import ModelCard
from common.checkpoint import Pretrained
from common.masks.networks import MaskNetwork, build_mask_network
from common.transfer import take_bands


def build_network(card: ModelCard, pretrained: Pretrained = False) -> MaskNetwork:
    return take_bands(build_mask_network(card, len(card.classes), pretrained), card.channels)
