import copy

import pytest
import torch
from torch import nn

from common.training.depthwise import speed_up_depthwise


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (9, 14)])
@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1), (7, 3)])
def test_values_and_gradients_are_torchs_own(side, stride, size):
    torch.manual_seed(0)
    plain = nn.Conv2d(6, 6, side, stride, side // 2, groups=6, bias=side == 7)
    quick = copy.deepcopy(plain)
    speed_up_depthwise(quick, torch.float32)
    images, results = torch.randn(3, 6, *size, requires_grad=True), []
    for layer in (plain, quick):
        output = layer(images.contiguous(memory_format=torch.channels_last))
        results.append((output, *torch.autograd.grad(output.square().sum(), [images, *layer.parameters()])))
    assert results[0][0].grad_fn.name() != results[1][0].grad_fn.name()
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "change", [{"groups": 3}, {"padding": 1}, {"dilation": 2}, {"padding_mode": "reflect"}, {"kernel_size": 4}]
)
def test_other_convolutions_are_left_alone(change):
    layer, images = nn.Conv2d(6, 6, **({"kernel_size": 5, "padding": 2, "groups": 6} | change)), torch.rand(1, 6, 9, 9)
    before = layer(images)
    speed_up_depthwise(layer, torch.bfloat16)
    assert torch.equal(layer(images), before)
