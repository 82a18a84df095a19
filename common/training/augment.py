"""Augmentation in batches. The host draws the geometry; the device does one warp and a few colour operations."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common.settings.training import AugmentSettings, ColourSettings


def draw_views(rng: np.random.Generator, count: int, settings: AugmentSettings, any_angle: bool = False) -> np.ndarray:
    """`[count, 2, 2]` matrices that take offsets from a crop's centre to offsets in the source image."""
    angles = (
        rng.uniform(0, 2 * math.pi, count) if any_angle else rng.integers(4, size=count) * settings.turns * math.pi / 2
    )
    cos, sin = np.cos(angles).round(12), np.sin(angles).round(12)
    mirror = np.where(settings.flips & (rng.random(count) < 0.5), -1, 1)
    zoom = (1 + settings.scale) ** rng.uniform(-1, 1, count)
    return np.stack([cos * mirror, -sin, sin * mirror, cos], 1).reshape(count, 2, 2) / zoom[:, None, None]


def canvas_side(views: np.ndarray, crop: int) -> int:
    """An even side that holds everything the views look at."""
    return 2 * math.ceil(np.abs(views).sum(2).max() * crop / 2 - 1e-9)


def sampling_grid(views: Tensor, side: int, crop: int) -> Tensor:
    """Where each pixel of the crops lies on their canvases, as `grid_sample` takes it."""
    steps = (torch.arange(crop, device=views.device) * 2 + 1 - crop) / side
    return views[:, None, None, :, 0] * steps[:, None] + views[:, None, None, :, 1] * steps[:, None, None]


def warp(canvases: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """uint8 `[N, S, S, C]` canvases as float `[N, C, crop, crop]` crops, still on a 0-255 scale."""
    # MPS has no border padding; clamping the grid does the same.
    edge = 1 - 1 / canvases.shape[1]
    return functional.grid_sample(
        canvases.permute(0, 3, 1, 2).float(), grid.clamp(-edge, edge), mode, align_corners=False
    )


def jitter_colour(images: Tensor, settings: ColourSettings, strength: float | Tensor = 1.0) -> Tensor:
    """0-255 images as 0-1 images, each with its own gain, tint, saturation, contrast and noise.

    `strength` scales the changes, and may be `[N, 1, 1]`.
    """
    count, channels = images.shape[:2]

    def around_one(amount: float, *shape: int) -> Tensor:
        return 1 + amount * strength * (2 * torch.rand(count, *shape, device=images.device) - 1)

    # All four are linear in the pixel, so they are one small matrix and one offset an image.
    saturation, contrast = around_one(settings.saturation, 1, 1), around_one(settings.contrast, 1, 1)
    gain = around_one(settings.brightness, 1, 1) * around_one(settings.tint, channels, 1) / 255
    mixing = torch.eye(channels, device=images.device).repeat(count, 1, 1)
    mixing[:, :3, :3] = saturation * mixing[:, :3, :3] + (1 - saturation) / 3  # Further bands are not colours.
    offset = (1 - contrast) * gain * images[..., ::8, ::8].mean((1, 2, 3))[:, None, None]
    images = torch.baddbmm(offset, gain * contrast * mixing, images.flatten(2)).view(images.shape)
    if settings.noise:
        images += torch.randn_like(images) * (settings.noise * torch.rand(count, 1, 1, 1, device=images.device))
    return images.clamp_(0, 1)
