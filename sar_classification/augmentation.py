"""Augmenting chips on the device, with fixed shapes and no waiting, so that a CUDA graph can hold it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sar_classification.config import ChipAugment


def augment_chips(chips: Tensor, truths: Tensor, settings: ChipAugment, crop: int) -> tuple[Tensor, Tensor]:
    """uint8 `[N, S, S, 1]` chips and `[N, classes]` one-hot truths, as 0..1 `[N, 1, crop, crop]` and mixed truths."""
    images = chips.permute(0, 3, 1, 2).float() / 255
    if settings.mix != "off":
        images, truths = _mix(images, truths, settings)
    images = _move(images, settings, crop)
    shape = (len(images), 1, 1, 1)
    if settings.gain:
        exponent, gain = (1 + settings.gain * _signed(shape, images) for _ in range(2))
        images = images**exponent * gain
    if settings.speckle:
        images = images * (torch.randn_like(images) * settings.speckle * torch.rand(shape, device=images.device)).exp()
    return images.clamp(0, 1), truths


def _signed(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return 2 * torch.rand(shape, device=like.device) - 1


def _mix(images: Tensor, truths: Tensor, settings: ChipAugment) -> tuple[Tensor, Tensor]:
    count, side, device = len(images), images.shape[-1], images.device
    steps = torch.arange(side, device=device)
    starts = torch.randint(max(side - settings.mix_side, 0) + 1, (2, count, 1), device=device)
    rows, columns = (steps >= starts) & (steps < starts + settings.mix_side)
    pasted = rows[:, :, None] & columns[:, None] & (torch.rand(count, 1, 1, device=device) < settings.mix_chance)
    if settings.mix == "central":
        centre = (2 * steps + 1 - side).abs() < settings.kept_centre
        pasted &= ~(centre[:, None] & centre)
    else:
        truths = truths.lerp(truths.roll(1, 0), pasted.float().mean((1, 2))[:, None])
    return torch.where(pasted[:, None], images.roll(1, 0), images), truths


def _move(images: Tensor, settings: ChipAugment, crop: int) -> Tensor:
    """Flip, turn, zoom and crop in one warp. Without tilt and zoom it copies pixels, and leaves the speckle sharp."""
    count, side, device = len(images), images.shape[-1], images.device
    angle = torch.randint(4, (count,), device=device) * (math.pi / 2 * settings.turns)
    angle = angle + _signed((count,), images) * math.radians(settings.tilt)
    zoom = (1 + settings.scale * _signed((count,), images)) * crop / side
    mirror = 1 - 2 * (torch.rand(count, device=device) < 0.5 * settings.flips).float()
    room = side - crop + 2 * settings.shift
    x, y = (2 * torch.randint(room + 1, (2, count), device=device) - room) / side
    cos, sin = angle.cos() * zoom, angle.sin() * zoom
    views = torch.stack([cos * mirror, -sin, x, sin * mirror, cos, y], 1).view(count, 2, 3)
    grid = functional.affine_grid(views, [count, 1, crop, crop], align_corners=False)
    return functional.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
