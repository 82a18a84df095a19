"""timm networks by name."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from common.checkpoint import Pretrained, download_failed
from common.errors import UserError, first_line, suggestion

T = TypeVar("T")

# It lists the classifier's weights as unexpected each time a backbone is loaded without them.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def create_timm(name: str, pretrained: Pretrained, **options: Any) -> Any:
    return with_timm(name, pretrained, lambda load, more: timm.create_model(name, pretrained=load, **options, **more))


def with_timm(name: str, pretrained: Pretrained, build: Callable[[bool, dict[str, Any]], T]) -> T:
    """Build something around a timm network, and tell a wrong name from weights that cannot be had.

    `build` is told whether to load weights, and gets options to pass on to timm.
    """
    options: dict[str, Any] = {"strict_img_size": False} if name.startswith("swin") else {}
    tagged = timm.list_pretrained()
    # Only registered names pass: timm would fetch "hf-hub:..." from the network, and a checkpoint could hold that.
    if not timm.is_model(name) or ("." in name and name not in tagged):
        raise UserError(f'There is no model "{name}".{suggestion(name, tagged if "." in name else timm.list_models())}')
    if pretrained:
        try:
            file = str(pretrained) if isinstance(pretrained, Path) else _downloaded(name)
            source = {"pretrained_cfg_overlay": {"file": file}} if file else {}
            return build(True, options | source)
        except Exception as error:  # The hub's client has changed its error classes from release to release.
            with_timm(name, False, build)
            if isinstance(pretrained, Path):
                raise UserError(
                    f"{pretrained} does not hold weights of {name}. Set --model to their network."
                ) from error
            raise download_failed(name, error) from error
    try:
        return build(False, options)
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise UserError(
            f"{name} cannot serve in this network ({first_line(error)}). Choose another --model."
        ) from error


def _downloaded(name: str) -> str | None:
    """timm would ask the hub about its weights on every run, even when it has them."""
    place = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    file = try_to_load_from_cache(place, "model.safetensors") if place else None
    return file if isinstance(file, str) else None


def early_parameters(backbone: Any, stride: int) -> list[nn.Parameter]:
    """The parameters of a `features_only` network that come before its features of this stride."""
    stages = [level["module"] for level in backbone.feature_info.info if level["reduction"] <= stride]
    # timm flattens "stages.0" to "stages_0" in some families.
    prefixes = tuple(f"{name}." for stage in stages for name in (stage, stage.replace(".", "_")))
    named = list(backbone.named_parameters())
    last = max((index for index, (name, _) in enumerate(named) if name.startswith(prefixes)), default=-1)
    return [parameter for _, parameter in named[: last + 1]]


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
