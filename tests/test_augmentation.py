"""Labels stay on their objects: each object is painted in a colour of its own, and looked for afterwards."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.boxes import from_centred
from common.cache import content_key
from common.data.copies import is_unplaced, save_copy
from common.data.decode import Decoded
from common.data.imagery import Reading, Scene
from common.data.labels.dataset import LabelledImage
from common.data.store import Store
from common.masks.crops import CropBatches
from common.masks.settings import MaskTrainSettings
from common.settings.training import AugmentSettings, ColourSettings
from common.training.augment import draw_views, jitter_colour, sampling_grid, warp
from detection.config import TrainConfig
from detection.data import BoxBatches
from detection.regions import repeat_factors
from tests.helpers import noise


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
    batch = next(BoxBatches(images, store_of(arrays), "abc", config).epoch(np.random.default_rng(seed), 0))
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
    holds = np.array([[1, 1], [0, 0]] + [[1, 0]] * 15, bool)
    assert repeat_factors(holds, 0.25).tolist() == [2] + [1] * 16


def rare_scene(**augment):
    """A scene of red objects, with one green one."""
    pixels = np.zeros((900, 900, 3), np.uint8)
    boxes = np.array([[x, y, x + 20, y + 20] for x in range(10, 880, 70) for y in range(10, 880, 70)], float)
    labels = (np.arange(len(boxes)) == 30).astype(int)
    for (left, top, right, bottom), label in zip(boxes.astype(int), labels, strict=True):
        pixels[top:bottom, left:right, label] = 255
    plain = dict.fromkeys(("brightness", "contrast", "saturation", "tint", "scale", "mosaic"), 0)
    repeat_below = augment.pop("repeat_below", 0)
    config = TrainConfig(
        data="", model="", crop_size=96, batch_size=200, repeat_below=repeat_below, augment=plain | augment
    )
    image = LabelledImage(Path(), "", 0, (900, 900), boxes, labels, np.zeros(len(boxes), bool))
    batches = BoxBatches([image], store_of([pixels]), ["red", "green"], config)
    batch = next(batches.epoch(np.random.default_rng(0), 0))
    return batches.crops(batch).numpy(), batch["targets"].numpy()


def test_a_rare_object_in_one_large_scene_is_drawn_more_often():
    usual, repeated = ((rare_scene(repeat_below=below)[1][:, 1] == 1).sum() for below in (0, 1))
    assert repeated > 3 * usual > 0


def test_pasted_objects_are_labelled_and_hide_no_others():
    crops, targets = rare_scene(paste=40)
    assert (targets[:, 1] == 1).sum() > 100
    shown = np.zeros((200, 2, 96, 96), bool)
    for crop, label, box in zip(*targets[:, :2].astype(int).T, from_centred(targets[:, 2:]) * 96, strict=True):
        left, top, right, bottom = box.round().astype(int)
        assert crops[crop, label, top:bottom, left:right].mean() > 0.7
        shown[crop, label, top:bottom, left:right] = True
    assert ((crops[:, 1] > 0.5) & ~shown[:, 1]).sum((1, 2)).max() <= 80
    assert ((crops[:, 0] > 0.05) & (crops[:, 0] < 0.95)).any(), "patches fade out over what they touch"


def test_class_rules_spare_the_crops_that_show_the_class():
    crops, targets = rare_scene(repeat_below=1, blur=1, brightness=0.5, class_rules={"green": {"blur": 0, "colour": 0}})
    ruled = np.isin(np.arange(200), targets[targets[:, 1] == 1, 0])
    untouched = (np.minimum(crops, 1 - crops) < 1e-3).all((1, 2, 3))
    assert ruled.sum() > 5 and untouched[ruled].all() and not untouched[~ruled].any()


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


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_copys_pixel_size_costs_it_no_quality(tmp_path, suffix):
    scenes = []
    for name, pixel_size in (("plain", None), ("sized", 0.25)):
        save_copy(path := tmp_path / f"{name}{suffix}", noise(), pixel_size)
        with Scene(path, Reading()) as scene:
            scenes.append(scene.read()[0])
            assert scene.pixel_size == pixel_size and is_unplaced(scene.grid) == bool(pixel_size)
    np.testing.assert_array_equal(*scenes)
