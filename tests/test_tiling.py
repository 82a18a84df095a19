import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.boxes import Detections, areas, intersect
from common.inference import blend
from common.inference.arrays import largest
from common.inference.blend import Blender
from common.inference.join import join_tiles
from common.tiling import Tiling

tilings = st.builds(
    Tiling, st.integers(1, 900), st.integers(1, 900), st.sampled_from([128, 192, 256]), st.sampled_from([0, 32, 64])
)


@given(tilings, st.booleans(), st.sampled_from([np, torch]))
def test_blending_gives_each_pixel_once_and_unchanged(tiling, on_disk, library):
    scene = torch.rand(2, tiling.height, tiling.width)
    result, blender = torch.zeros_like(scene), Blender(tiling)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blend, "_STRIPS_IN_MEMORY_BYTES", 0 if on_disk else 1 << 30)
        for rect in tiling:
            assert max(rect.width, rect.height) <= tiling.tile and rect.left % 32 == rect.top % 32 == 0
            final, values = blender.add(rect, library.asarray(scene[:, *rect.slices].clone()))
            result[:, *final.slices] += torch.asarray(values)
    blender.close()
    torch.testing.assert_close(result, scene)


def test_tiles_that_disagree_leave_no_seam():
    tiling = Tiling(600, 600, 256, 64)
    result, blender = torch.zeros(600, 600), Blender(tiling)
    for number, rect in enumerate(tiling):
        final, values = blender.add(rect, torch.full((1, rect.height, rect.width), float(number % 2)))
        result[final.slices] = values[0]
    assert result.max() == 1 and max(result.diff(dim=axis).abs().max() for axis in (0, 1)) < 0.03


def joined(boxes, tiling):
    parts = []
    for rect in tiling:
        cut = intersect(boxes, rect)
        cut = cut[areas(cut) > 0]
        parts.append((rect, Detections(cut, np.full(len(cut), 0.9), np.zeros(len(cut), int))))
    return sorted(join_tiles(parts, tiling).boxes.tolist())


@given(st.integers(0, 10**6), st.sampled_from([40, 130, 400]))
def test_separate_objects_come_back_whole_wherever_the_borders_fall(seed, cell):
    rng = np.random.default_rng(seed)
    origins = np.stack(np.meshgrid(*[np.arange(0, 800 - cell + 1, cell)] * 2), -1).reshape(-1, 2)
    margins = rng.integers(0, cell // 2 - 2, (len(origins), 4))
    boxes = np.hstack([origins + margins[:, :2], origins + cell - margins[:, 2:]]).astype(float)
    assert joined(boxes, Tiling(800, 800, 256, 64)) == sorted(boxes.tolist())


def test_a_small_object_inside_a_large_one_of_its_class_is_kept():
    boxes = [[50, 50, 700, 400], [200, 200, 220, 220], [240, 100, 270, 120]]
    assert joined(np.array(boxes, float), Tiling(800, 800, 256, 64)) == boxes


def test_hundreds_of_thousands_of_boxes():
    tiling, parts = Tiling(10_000, 10_000, 1024, 128), []
    for rect in tiling:
        xs, ys = (
            np.arange(low // 20 * 20, high, 20) for low, high in ((rect.left, rect.right), (rect.top, rect.bottom))
        )
        corners = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
        cut = intersect(np.hstack([corners, corners + 14]).astype(float), rect)
        cut = cut[areas(cut) > 0]
        parts.append((rect, Detections(cut, np.full(len(cut), 0.9), np.zeros(len(cut), int))))
    found = join_tiles(parts, tiling)
    assert len(found) == 250_000 and (areas(found.boxes) == 196).all()


@pytest.mark.parametrize("library", [np, torch])
def test_the_largest_score_wins_and_the_first_of_equals(library):
    scores = np.random.default_rng(0).integers(4, size=(7, 30, 40)).astype(np.float32)
    np.testing.assert_array_equal(largest(library.asarray(scores)), scores.argmax(0))
