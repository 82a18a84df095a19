"""timm networks by name."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import timm
import torch
from torch import Tensor, nn

from common.checkpoint import download_failed
from common.errors import UserError, first_line, suggestion

T = TypeVar("T")

# It lists the classifier's weights as unexpected each time a backbone is loaded without them.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def create_timm(name: str, pretrained: bool, **options: Any) -> Any:
    return with_timm(name, pretrained, lambda download: timm.create_model(name, pretrained=download, **options))


def with_timm(name: str, pretrained: bool, build: Callable[[bool], T]) -> T:
    """Build something around a timm network, and tell a wrong name from a failed download."""
    tagged = timm.list_pretrained()
    # Only registered names pass: timm would fetch "hf-hub:..." from the network, and a checkpoint could hold that.
    if not timm.is_model(name) or ("." in name and name not in tagged):
        raise UserError(f'There is no model "{name}".{suggestion(name, tagged if "." in name else timm.list_models())}')
    if pretrained:
        try:
            return build(True)
        except Exception as error:  # The hub's client has changed its error classes from release to release.
            with_timm(name, False, build)
            raise download_failed(name, error) from error
    try:
        return build(False)
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise UserError(
            f"{name} cannot serve in this network ({first_line(error)}). Choose another --model."
        ) from error


class Normalise(nn.Module):
    """Takes 0..1 images to what a backbone was pretrained on. Inside the network, it travels with every export."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, pretraining: Mapping[str, Any]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(pretraining["mean"]).float().view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(pretraining["std"]).float().view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation
