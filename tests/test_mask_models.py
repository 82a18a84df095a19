from typing import get_args

import pytest
import torch
from segmentation_models_pytorch.losses import DiceLoss
from torch.nn import functional

from common.card import ModelCard
from common.masks.losses import MaskLoss
from common.masks.settings import Decoder, LossName
from road_segmentation.data import CLASSES
from road_segmentation.models import build_network, unpool


def network_of(model, decoder="segformer"):
    architecture = {"decoder": decoder, "decoder_width": 96, "unet_width": 64}
    return build_network(ModelCard(task="road_segmentation", model=model, architecture=architecture, classes=CLASSES))


@pytest.mark.parametrize(
    ("model", "millions"), [("SegNet", 29.443), ("UNet", 31.044), ("D-LinkNet34", 31.096), ("NL_LinkNet", 21.822)]
)
def test_parameter_counts(model, millions):
    assert sum(parameter.numel() for parameter in network_of(model).parameters()) / 1e6 == pytest.approx(
        millions, abs=1e-3
    )


@pytest.mark.parametrize(
    ("model", "decoder"),
    [
        *((name, None) for name in ("segnet", "unet", "dlinknet", "nllinknet")),
        *(("resnet10t", decoder) for decoder in get_args(Decoder)),
        *(("convnext_atto", decoder) for decoder in ("segformer", "unet", "deeplabv3plus", "fpn", "upernet")),
    ],
)
def test_every_network_learns_and_gives_probabilities_of_any_size(model, decoder):
    torch.manual_seed(0)
    network, labels = network_of(model, decoder), torch.zeros(2, 64, 32, dtype=torch.long)
    labels[0, :32], labels[1, 32:] = 1, 1
    images = labels[:, None] * 0.6 + torch.rand(2, 3, 64, 32) * 0.4
    optimizer, losses = torch.optim.Adam(network.parameters(), 1e-3, fused=True), []
    for _ in range(6):
        losses.append(MaskLoss({"bce": 1}, torch.ones(2))(network(images), labels))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert min(losses) < 0.85 * losses[0]
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(torch.rand(1, 3, 64, 96)).sum(1), torch.ones(1, 64, 96))


@pytest.mark.parametrize(
    ("model", "last"), [("convnext_atto", "stages_0."), ("resnet18", "layer1."), ("efficientnet_b0", "blocks.1.")]
)
def test_freezing_ends_at_the_stride(model, last):
    network = network_of(model)
    frozen = network.parameters_to_stride(4)
    assert last in next(name for name, parameter in network.named_parameters() if parameter is frozen[-1])
    assert network.parameters_to_stride(0) == []


def test_unpooling_is_torchs():
    pooled, indices = functional.max_pool2d(torch.rand(2, 3, 8, 12), 2, return_indices=True)
    torch.testing.assert_close(unpool(pooled, indices), functional.max_unpool2d(pooled, indices, 2))


def case(outputs):
    torch.manual_seed(0)
    labels = torch.randint(max(outputs, 2), (2, 4, 4)).repeat_interleave(8, 1).repeat_interleave(8, 2)
    labels[0, :8] = 255
    return torch.randn(2, outputs, 32, 32, requires_grad=True), labels


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("name", get_args(LossName))
def test_every_loss_leaves_ignored_pixels_out_and_rewards_the_truth(name, outputs):
    logits, labels = case(outputs)
    loss = MaskLoss({name: 1}, torch.ones(max(outputs, 2)))
    loss(logits, labels).backward()
    assert not logits.grad[0, :, :8].any() and logits.grad[0, :, 8:].any()
    perfect = 40 * (labels[:, None] == torch.arange(max(outputs, 2))[-outputs:, None, None]) - 20.0
    assert loss(perfect, labels) < 1e-4 < 0.1 < loss(logits, labels)
    assert loss(logits, torch.full_like(labels, 255)).isfinite()


def test_losses_equal_their_definitions():
    logits, labels = case(3)
    weights, counted = torch.tensor([0.5, 1, 4]), labels != 255

    def ours(mix, weights=None, logits=logits, labels=labels):
        return MaskLoss(mix, torch.ones(3) if weights is None else weights)(logits, labels)

    entropy = functional.cross_entropy(logits, labels, weights, ignore_index=255)
    torch.testing.assert_close(ours({"cross_entropy": 1}, weights), entropy)
    dice = DiceLoss("multiclass", ignore_index=255, smooth=0.5)(logits, labels)
    right = logits.softmax(1).gather(1, (labels * counted)[:, None])[:, 0][counted]
    torch.testing.assert_close(
        ours({"dice": 0.25, "focal": 2}), dice / 4 + 2 * (-((1 - right) ** 2) * right.log()).mean()
    )
    logits, labels = case(1)
    road, truth = logits[:, 0][counted].sigmoid(), labels[counted].float()
    squared = 1 - (2 * (road * truth).sum() + 1) / (road.square().sum() + truth.square().sum() + 1)
    torch.testing.assert_close(ours({"squared_dice": 1}, None, logits, labels), squared)
    torch.testing.assert_close(ours({"bce": 1}, None, logits, labels), functional.binary_cross_entropy(road, truth))


def test_the_boundary_loss_weighs_pixels_near_another_class():
    labels, logits = torch.zeros(1, 1, 12, dtype=torch.long), torch.zeros(1, 1, 1, 12, requires_grad=True)
    labels[..., 6:] = 1
    MaskLoss({"boundary": 1}, torch.ones(2))(logits, labels).backward()
    assert (logits.grad.abs() / logits.grad.abs().min()).round().flatten().tolist() == [1] * 4 + [5] * 4 + [1] * 4
