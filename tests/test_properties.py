"""Properties that hold for any input. Those of tiling and joining are in test_tiling.py."""

from pathlib import Path

import numpy as np
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from common.boxes import areas, from_centred, from_xywh, iou, to_centred, to_xywh, transform
from common.config import parse, resolve
from common.errors import UserError
from common.inference.boxes import _undo
from common.inference.views import View
from common.masks.coding import RawMask, given_coding
from detection.config import TrainConfig

BOXES = arrays(float, (5, 4), elements=st.integers(1, 4000).map(lambda value: value / 8)).map(from_xywh)


@given(BOXES)
def test_box_forms_convert_there_and_back(boxes):
    np.testing.assert_allclose(from_xywh(to_xywh(boxes)), boxes)
    np.testing.assert_allclose(from_centred(to_centred(boxes)), boxes)
    overlaps = iou(boxes[:, None], boxes)
    assert np.allclose(overlaps, overlaps.T) and np.allclose(overlaps.diagonal(), 1) and overlaps.min() >= 0
    np.testing.assert_allclose(areas(transform(boxes, np.array([[0, -2, 7], [3, 0, 1]]))), 6 * areas(boxes))


@given(st.builds(View, st.booleans(), st.booleans(), st.booleans()), st.integers(0, 20), st.integers(0, 9))
def test_a_box_found_in_a_view_comes_back_to_its_place(view, left, top):
    tiles = np.zeros((1, 16, 32, 1))
    tiles[0, top : top + 4, left : left + 7] = 1
    turned = view.apply(tiles)[0, ..., 0]
    rows, columns = np.nonzero(turned)
    seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    assert transform(seen, _undo(view, 32, 16)).tolist() == [[left, top, left + 7, top + 4]]


@given(st.lists(st.integers(0, 0xFFFFFF), min_size=2, max_size=9, unique=True), st.booleans(), st.integers(0, 999))
def test_any_coding_of_a_mask_decodes_to_its_labels(codes, by_colour, seed):
    labels = np.random.default_rng(seed).integers(len(codes), size=(9, 7))
    named = [f"#{code:06X}" if by_colour else code for code in codes]
    coding = given_coding({str(code): code for code in named[1:]}, named[:1])
    decoded = coding.decode(RawMask(np.int32(codes)[labels], by_colour, None, None), Path())
    np.testing.assert_array_equal(decoded, np.uint8(labels) - np.uint8(1))


SCALARS = st.none() | st.booleans() | st.integers(-2, 700) | st.floats() | st.text(max_size=6)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(sorted(TrainConfig.model_fields)), VALUES, max_size=1), min_size=3, max_size=3
    )
)
def test_any_config_is_refused_clearly_or_survives_being_saved(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    for values in changes:
        path.write_text(yaml.safe_dump({"base": "cadot.yaml", **values}))
        try:
            settings = parse(TrainConfig, ["--config", str(path)], "cadot.yaml")
        except UserError as error:
            assert str(error).endswith((".", "?"))
            continue
        saved = settings.model_dump(mode="json", exclude={"on_cpu", "sweep", "variants"})
        assert (
            resolve(TrainConfig, None, yaml.safe_load(yaml.safe_dump(saved))).model_dump(
                mode="json", include=set(saved)
            )
            == saved
        )
