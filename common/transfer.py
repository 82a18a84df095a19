"""Carrying weights over to a network with other bands or other classes."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from common.errors import UserError, some

N = TypeVar("N", bound=nn.Module)


class Network(nn.Module):
    def class_layers(self) -> list[tuple[nn.Module, int]]:
        """The layers whose outputs are this many equal groups, each of which ends in a row for each class."""
        raise NotImplementedError


def take_bands(network: N, channels: int) -> N:
    """Widen the first convolution of a network that was built, and perhaps pretrained, for three bands."""
    if channels != 3:
        convolutions = (module for module in network.modules() if isinstance(module, nn.Conv2d))
        # Some stems have several side by side.
        if not (stems := list(takewhile(lambda layer: layer.in_channels == 3, convolutions))):
            raise UserError(f"This network cannot take {channels} bands. Choose another --model, or three --bands.")
        for stem in stems:
            stem.in_channels, stem.weight = channels, nn.Parameter(_for_bands(stem.weight.detach(), channels))
        for module in network.modules():
            for name in ("mean", "deviation") if hasattr(module, "deviation") else ():
                own = module.get_buffer(name)
                setattr(module, name, torch.cat([own, own.mean(0, keepdim=True).expand(channels - 3, 1, 1)]))
    return network


def _for_bands(kernels: Tensor, channels: int) -> Tensor:
    """A new band starts with the mean of the others' kernels, and a grey image gives what it gave before."""
    count = kernels.shape[1]
    if channels < count:
        return kernels[:, :channels] + kernels[:, channels:].sum(1, keepdim=True) / channels
    added = kernels.mean(1, keepdim=True).expand(-1, channels - count, -1, -1)
    return torch.cat([kernels, added], 1) * count / channels


def load_matching(
    network: Network, weights: dict[str, Tensor], source: Path, their_classes: Sequence[str], classes: Sequence[str]
) -> None:
    """Start from another model's weights. Its classes are matched by name, and new ones start afresh."""
    own = network.state_dict()
    given = {name: value for name, value in weights.items() if name in own}
    stem = next(name for name, value in own.items() if value.ndim == 4)
    if stem in given and given[stem].shape[1] != own[stem].shape[1]:
        given[stem] = _for_bands(given[stem], own[stem].shape[1])
    if list(their_classes) != list(classes):
        theirs = {name.casefold(): position for position, name in enumerate(their_classes)}
        # Counted from the end, since other outputs may come first.
        rows = {
            position - len(classes): theirs[name.casefold()] - len(their_classes)
            for position, name in enumerate(classes)
            if name.casefold() in theirs
        }
        paths = {module: path for path, module in network.named_modules()}
        copied = False
        for layer, groups in network.class_layers():
            for name in (f"{paths[layer]}.weight", f"{paths[layer]}.bias"):
                old, new = given.pop(name, None), own[name].clone()
                if old is not None and old.shape[1:] == new.shape[1:]:
                    before, after = old.unflatten(0, (groups, -1)), new.unflatten(0, (groups, -1))
                    others = after.shape[1] - len(classes)
                    after[:, :others], after[:, list(rows)] = before[:, :others], before[:, list(rows.values())]
                    given[name], copied = new, True
        kept = [classes[row] for row in rows if copied]
        new_count = len(classes) - len(kept)
        print(f"Kept what {source.name} knows of {some(kept, 10) or 'no class'}; {new_count} class(es) start afresh.")
    matching = {name: value for name, value in given.items() if own[name].shape == value.shape}
    if len(matching) < 0.6 * min(len(own), len(weights)):
        raise UserError(f"{source} does not fit this network. Set --model to the one that it was trained as.")
    network.load_state_dict(matching, strict=False)
