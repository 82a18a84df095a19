"""Checking a generator's results, and adding the good ones to the training images."""

import re
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch
from pydantic import ValidationError

from common.boxes import areas, intersect
from common.data.copies import save_copy
from common.data.imagery import Reading, Scene
from common.data.labels.dataset import LabelledImage
from common.display.draw import draw_boxes, save_picture, sheet, shrink, with_caption
from common.errors import UserError, some
from common.files import IMAGE_SUFFIXES, find_files, new_folder, read_json, write_csv
from detection.config import MergeSettings
from detection.inpaint_prepare import REGIONS_FILE, Region, Staging, digest_of, load_source
from detection.offline import write_with
from detection.paste import blend_patches

# Generators redraw the whole image a little, so pictures are compared blurred, and up to a change of tone.
_BLUR = 2.0
_SPILL = 17
_SAME_PICTURE = 0.85
_LEAST_CHANGE = 4.0
_MOST_SHOWN = 200


def merge(settings: MergeSettings) -> None:
    staging = _read_staging(settings.staged / REGIONS_FILE)
    source = staging.settings.model_copy(update={"data": settings.data or staging.settings.data})
    data, results = load_source(source), settings.results or settings.staged / "results"
    if settings.out.resolve().is_relative_to(data.root.resolve()):
        raise UserError(f"{settings.out} is inside the data set. Choose another --out.")
    files = defaultdict(list)
    for path in find_files(results, [*IMAGE_SUFFIXES, ".gif", ".avif"]):
        files[path.stem].append(path)
    positions = {image.name: index for index, image in enumerate(data.train)}
    label = next((at for at, item in enumerate(data.classes) if item.name == source.class_name), None)
    earlier = max(
        (int(number) for image in data.train for number in re.findall(r"\.painted(\d+)\.", image.name)), default=0
    )
    added, rejected = [], []
    panels: list[np.ndarray] = []
    with new_folder(settings.out) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for number, region in enumerate(staging.regions, earlier + 1):
            index = positions.get(region.source)
            if index is None or label is None or digest_of(data.store[index][region.window.slices]) != region.digest:
                raise UserError(f"{region.source} is no longer the training image that was staged. Prepare again.")
            image, pixels = data.train[index], data.store[index][region.window.slices]
            shown = intersect(image.boxes, region.window) - region.window[:2] * 2
            kept = areas(shown) > 0.2 * areas(image.boxes)
            boxes, labels = np.vstack([shown[kept], region.box]), np.append(image.labels[kept], label)
            result, fault = _check(files[region.name], pixels, region)
            if fault:
                rejected.append((region.name, fault))
            else:
                result = _inside_mask(pixels, result, region)
                save_copy(path := Path(scratch, f"{number}.png"), result, data.store.pixel_sizes[index])
                name = Path(image.name).with_suffix(f".painted{number}.png").as_posix()
                size = region.window.width, region.window.height
                added.append(LabelledImage(path, name, 0, size, boxes, labels, np.zeros(len(labels), bool)))
            if files[region.name] and len(panels) < _MOST_SHOWN:
                small, scale = shrink(result, 320)
                drawn = draw_boxes(small, boxes[-1:] * scale, labels[-1:], data.classes)
                panels.append(with_caption(drawn, f"{region.name[:4]}: {fault or 'added'}"))
        if not added:
            listed = some((f"{name} ({fault})" for name, fault in rejected), 3)
            raise UserError(f"No result in {results} can be used: {listed}.")
        write_with(data, added, folder)
        write_csv(folder / "rejected.csv", ("name", "reason"), rejected)
        save_picture(folder / "sheet.jpg", sheet(panels, min(len(panels), 5)))
    print(*(f"Rejected {name}: {fault}" for name, fault in rejected), sep="\n")
    print(f"Added {len(added)} of {len(staging.regions)}. Check them by eye in {settings.out / 'sheet.jpg'}")


def _read_staging(path: Path) -> Staging:
    if not path.is_file():
        raise UserError(f"There is no {path}. Give the folder that prepare wrote as --staged.")
    try:
        return Staging.model_validate(read_json(path))
    except ValidationError as error:
        raise UserError(f"{path} is not as prepare wrote it. Prepare again.") from error


def _check(paths: list[Path], staged: np.ndarray, region: Region) -> tuple[np.ndarray, str | None]:
    """The result at the staged size, and what is wrong with it."""
    if len(paths) != 1:
        return staged, "several files have its name" if paths else "missing"
    try:
        with Scene(paths[0], Reading(deep_stretch=((0, 65535),))) as scene:
            result = scene.read(shape=staged.shape[:2])[0]
    except UserError:
        return staged, "not a readable image"
    inside = np.zeros(staged.shape[:2], bool)
    inside[region.box.slices] = True
    before, after = (cv2.GaussianBlur(image.astype(np.float32), (0, 0), _BLUR) for image in (staged, result))
    outside = cv2.dilate(inside.view(np.uint8), np.ones((_SPILL, _SPILL))) == 0
    if outside.any():
        old, new = (image[outside] - image[outside].mean(0) for image in (before, after))
        if (old * new).sum() <= _SAME_PICTURE * np.linalg.norm(old) * np.linalg.norm(new):
            return result, "not the same picture outside the mask"
        gain = np.sqrt((old**2).sum(0) / (new**2).sum(0).clip(min=1e-6))
        offset = before[outside].mean(0) - gain * after[outside].mean(0)
        after, result = after * gain + offset, (result * gain + offset).clip(0, 255).round().astype(np.uint8)
    if np.abs(after - before)[inside].mean() < _LEAST_CHANGE:
        return result, "unchanged inside the mask"
    return result, None


def _inside_mask(staged: np.ndarray, result: np.ndarray, region: Region) -> np.ndarray:
    canvas, patch = (torch.tensor(image)[None] for image in (staged, result))
    return blend_patches(canvas, patch, torch.tensor([[region.box]]), feather=2)[0].round().byte().numpy()
