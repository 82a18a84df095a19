"""Gradients of depthwise convolutions as forward convolutions.

In bf16 on a CPU, oneDNN has no fast kernel for the input's gradient at a stride, or for that of weights over 3 px wide.
Its general one takes up to a hundred times as long as the forward pass, which is half of a MobileNet's step.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight


def speed_up_depthwise(network: nn.Module, dtype: torch.dtype) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _is_plain_depthwise(layer) and (layer.stride[0] > 1 or layer.padding != (1, 1)):
            layer.forward = partial(_forward, layer, dtype)  # type: ignore[method-assign]


def _is_plain_depthwise(layer: nn.Conv2d) -> bool:
    side, stride = layer.kernel_size[0], layer.stride[0]
    shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode
    plain = (side | 1,) * 2, (stride,) * 2, (side // 2,) * 2, (1, 1), "zeros"
    return layer.groups == layer.in_channels == layer.out_channels > 1 and shape == plain


def _forward(layer: nn.Conv2d, dtype: torch.dtype, images: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.to(dtype)
    output: Tensor = _Depthwise.apply(images.to(dtype), layer.weight.to(dtype), bias, layer.stride[0])
    return output


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        context.save_for_backward(images, weight)
        context.stride = stride
        return functional.conv2d(images, weight, bias, stride, weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), stride = context.saved_tensors, context.stride
        of_images, of_weight, of_bias, _ = context.needs_input_grad
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return (
            _of_images(gradient, images, weight, stride) if of_images else None,
            _of_weight(gradient, images, weight, stride) if of_weight else None,
            gradient.sum((0, 2, 3)) if of_bias else None,
            None,
        )


def _of_images(gradient: Tensor, images: Tensor, weight: Tensor, stride: int) -> Tensor:
    spread = gradient
    if stride > 1:
        spread = torch.zeros_like(images)
        spread[:, :, ::stride, ::stride] = gradient
    return functional.conv2d(spread, weight.flip(2, 3), padding=weight.shape[2] // 2, groups=len(weight))


def _of_weight(gradient: Tensor, images: Tensor, weight: Tensor, stride: int) -> Tensor:
    (count, channels, height, width), side = images.shape, weight.shape[2]
    if side <= 3:
        return conv2d_weight(images, weight.shape, gradient, stride, side // 2, groups=channels)
    # Each channel of each image is convolved with its own gradient.
    planes = images.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
    kernels = gradient.reshape(-1, 1, *gradient.shape[2:])
    each = functional.conv2d(planes, kernels, padding=side // 2, dilation=stride, groups=count * channels)
    return each[0, :, :side, :side].reshape(count, *weight.shape).sum(0)
