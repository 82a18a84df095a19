"""Labels stay on their objects: each object is painted in a colour of its own, and looked for afterwards."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.boxes import from_centred
from common.data.labels.dataset import LabelledImage
from common.data.store import Decoded, Store, content_key
from common.masks.data import CropBatches
from common.masks.settings import MaskTrainSettings
from common.settings import AugmentSettings, ColourSettings
from common.training.augment import draw_views, jitter_colour, sampling_grid, warp
from detection.config import TrainConfig
from detection.data import BoxBatches, repeat_factors


def store_of(arrays):
    return Store.build(content_key([], [array.tobytes() for array in arrays]), arrays, lambda array: [Decoded(array)])


def painted(width, height):
    boxes = np.array([[4, 6, 30, 18], [width - 22, height - 34, width - 6, height - 4], [36, 24, 50, 38]])
    pixels = np.zeros((height, width, 3), np.uint8)
    for band, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right, band] = 255
    return pixels, LabelledImage(Path(), "", 0, (width, height), boxes.astype(float), np.arange(3), np.zeros(3, bool))


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 0.5]), st.sampled_from([0.75, 1, 2]))
def test_boxes_sit_on_their_objects(seed, mosaic, scale, zoom):
    arrays, images = zip(*(painted(*size) for size in ((90, 80), (128, 96), (200, 77))), strict=True)
    config = TrainConfig(
        data="", model="", crop_size=96, batch_size=4, zoom=zoom, augment={"mosaic": mosaic, "scale": scale}
    )
    batch = next(BoxBatches(images, store_of(arrays), config).epoch(np.random.default_rng(seed), 0))
    crops = warp(batch["canvases"], sampling_grid(batch["views"], batch["canvases"].shape[1], 96)).numpy()
    targets, slack = batch["targets"].numpy(), 2
    for index, crop in enumerate(crops):
        own = targets[targets[:, 0] == index]
        unexplained = crop > 200
        for label, box in zip(own[:, 1].astype(int), from_centred(own[:, 2:]) * 96, strict=True):
            left, top, right, bottom = box.round().astype(int)
            assert (crop[label, top + slack : bottom - slack, left + slack : right - slack] > 200).all()
            unexplained[label, max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
        # Only slivers of cut objects may go without a box.
        assert unexplained.sum((1, 2)).max() <= (1 + 3 * mosaic) * 0.25 * 480 * (zoom * (1 + scale)) ** 2


def test_all_eight_views_occur_and_can_be_turned_off():
    def distinct(**settings):
        return len(
            np.unique(draw_views(np.random.default_rng(0), 200, AugmentSettings(scale=0, **settings)) + 0, axis=0)
        )

    assert (distinct(), distinct(flips=False), distinct(turns=False), distinct(flips=False, turns=False)) == (
        8,
        4,
        2,
        1,
    )


def test_colour_changes_each_image_and_can_be_turned_off():
    images = torch.rand(1, 3, 8, 8).expand(4, -1, -1, -1) * 255
    torch.testing.assert_close(
        jitter_colour(images, ColourSettings(brightness=0, contrast=0, saturation=0, tint=0)), images / 255
    )
    assert len(jitter_colour(images, ColourSettings()).mean((1, 2, 3)).unique()) == 4


def test_repeat_factors():
    images = [
        LabelledImage(Path(), "", 0, (1, 1), None, np.array(labels, int), None) for labels in [[0, 1], []] + [[0]] * 14
    ]
    assert repeat_factors(images, 0.25).tolist() == [2] + [1] * 15


def mask_crops(seed, **values):
    labels = np.zeros((300, 420), np.uint8)
    labels[20:50, 300:340], labels[200:, :150] = 1, 2
    store = store_of([np.dstack([(labels == label) * np.uint8(255) for label in range(3)] + [labels])])
    batch = next(
        CropBatches(store, 3, MaskTrainSettings(data="", model="", crop_size=64, **values)).epoch(
            np.random.default_rng(seed)
        )
    )
    grid = sampling_grid(batch["views"], batch["canvases"].shape[1], 64)
    return warp(batch["canvases"][..., :3], grid), warp(batch["canvases"][..., 3:], grid, "nearest")[:, 0]


@given(st.integers(0, 10**6))
def test_masks_sit_on_their_pixels(seed):
    images, labels = mask_crops(seed, rare_boost=1)
    pure = images.amax(1) > 250
    assert pure.float().mean() > 0.6 and (images.argmax(1) == labels)[pure].all()
    assert (labels[(images - 114).abs().amax(1) < 0.01] == 255).all()


@pytest.mark.parametrize(("boost", "low", "high"), [(0, 0, 0.15), (1, 0.25, 0.5)])
def test_rare_classes_are_drawn_more_often(boost, low, high):
    labels = mask_crops(0, rare_boost=boost, batch_size=200)[1]
    assert low < (labels == 1).flatten(1).any(1).float().mean() < high


def test_the_store_follows_content_not_names(tmp_path):
    (file := tmp_path / "a").write_bytes(b"1")
    first = content_key([file], "")
    file.write_bytes(b"2")
    assert content_key([file], "") != first
    (copy := tmp_path / "b").write_bytes(b"1")
    assert content_key([copy], "") == first
