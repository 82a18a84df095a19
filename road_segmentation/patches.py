"""The AIcrowd challenge's 16 px patches: its score and its submission."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from common.card import NO_CLASS
from common.errors import UserError
from common.files import find_files, write_csv
from common.masks.coding import Coding, read_mask
from common.masks.samples import Sample

PATCH = 16
_ROAD_SHARE = 0.25


def patch_means(values: np.ndarray) -> np.ndarray:
    """A patch at the right or bottom edge may be smaller."""
    starts = [np.arange(0, side, PATCH) for side in values.shape]
    sums = np.add.reduceat([values[top : top + PATCH].sum(0, np.float64) for top in starts[0]], starts[1], 1)
    means: np.ndarray = sums / np.outer(
        *(np.diff(at, append=side) for at, side in zip(starts, values.shape, strict=True))
    )
    return means


def road_patches(brightness: np.ndarray) -> np.ndarray:
    """From a 0-255 mask."""
    return patch_means(brightness) > 255 * _ROAD_SHARE


class PatchF1:
    name = "patch_f1"

    def __init__(self, samples: Sequence[Sample], coding: Coding) -> None:
        self._samples, self._coding = samples, coding

    def count(self, index: int, truth: np.ndarray, predicted: np.ndarray) -> tuple[int, int, int]:
        counted = truth != NO_CLASS
        # The challenge averages its anti-aliased masks as they are, not as the classes that training sees.
        sample, white = self._samples[index], np.uint8(255)
        soft = self._coding.kind == "brightness" and sample.area is None and sample.label_files
        brightness = read_mask(soft[0]).brightness() if soft else (truth == 1) * white
        true, claimed = road_patches(brightness * counted), road_patches(((predicted == 1) & counted) * white)
        return (true & claimed).sum(), true.sum(), claimed.sum()


def write_submission(masks: Path, out: Path) -> None:
    numbered: dict[int, Path] = {}
    for path in find_files(masks):
        if "overlays" in path.relative_to(masks).parts or path.stem.endswith("_confidence"):
            continue
        digits = re.findall(r"\d+", path.stem)
        if not digits:
            raise UserError(f"{path} has no image number in its name. Name it like test_7.png, or move it.")
        if (other := numbered.setdefault(int(digits[-1]), path)) != path:
            raise UserError(f"{other} and {path} have the same image number. Keep one of them.")
    if not numbered:
        raise UserError(f"{masks} is not a folder with masks in it. Make them with road_segmentation/predict.py.")
    rows = []
    for number, path in sorted(numbered.items()):
        mask = read_mask(path)
        if mask.packed and len(np.unique(mask.values)) > 2:
            raise UserError(f"{path} is a colour image, not a road mask. Give the folder that predict.py wrote.")
        # Columns are the outer loop.
        for (column, row), is_road in np.ndenumerate(road_patches(mask.brightness()).T):
            rows.append((f"{number:03d}_{column * PATCH}_{row * PATCH}", int(is_road)))
    write_csv(out, ("id", "prediction"), rows)
    print(f"Wrote {len(rows):,} patches of {len(numbered)} images to {out}")
