"""Offline copies of a mask data set, made with Albumentations, or a sheet that previews them."""

from collections.abc import Sequence
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from common.card import NO_CLASS
from common.data.copies import copy_suffix, refuse_scenes, save_copy
from common.data.reading import keep_stretch
from common.data.splits import copy_ending, mark_like
from common.display.draw import draw_mask, save_picture, sheet, shrink, with_legend
from common.files import new_folder, write_text
from common.masks.coding import Coding
from common.masks.data import MaskData
from common.masks.samples import CLASS_NAMES, Sample
from common.masks.settings import MaskAugment, MaskTrainSettings, OfflineMaskSettings
from common.threads import cpu_cores, ordered_map


def augment_offline(data: MaskData, settings: MaskTrainSettings, offline: OfflineMaskSettings) -> None:
    out = offline.destination(data.root)
    store = data.decode_train()
    refuse_scenes(store.shapes, data.root)
    angles = [*offline.angles, *[None] * offline.copies]

    def versions(index: int) -> list[np.ndarray]:
        # Each copy has a seed of its own, so that the threads' timing changes nothing.
        seeds = np.random.default_rng([settings.seed, index]).integers(2**31, size=len(angles)).tolist()
        return [
            store[index],
            *(_copy(store[index], settings.augment, *pair) for pair in zip(angles, seeds, strict=True)),
        ]

    if offline.preview:
        chosen = np.linspace(0, len(store) - 1, min(len(store), 5)).astype(int)
        columns = np.unique(np.linspace(0, len(angles), 6).round().astype(int))
        rows = [[made[column] for column in columns] for made in map(versions, chosen)]
        panels = [shrink(draw_mask(item[..., :3], item[..., -1], data.classes), 300)[0] for row in rows for item in row]
        save_picture(out / "preview.jpg", with_legend(sheet(panels, len(columns)), data.classes))
        print(f"Wrote {out / 'preview.jpg'}; each row starts with an original.")
        return
    held, names = data.decode_val(), _names([*data.parts.train, *(sample for sample, _ in data.extra)])
    with new_folder(out) as folder:

        def write(index: int) -> None:
            for number, labelled in enumerate(versions(index)):
                _save(
                    labelled,
                    folder / "train",
                    names[index] + copy_ending(number),
                    data.coding,
                    store.pixel_sizes[index],
                )

        for _ in tqdm(ordered_map(write, range(len(store)), cpu_cores()), "augmenting", len(store), leave=False):
            pass
        for index, name in enumerate(_names(data.parts.val)):
            _save(held[index], folder / "val", name, data.coding, held.pixel_sizes[index])
        mark_like(data.root, folder)
        keep_stretch(data.reading, folder)
        if data.coding.kind == "drawn":
            write_text(folder / CLASS_NAMES, "".join(f"{category.name}\n" for category in data.classes))
    print(
        f"Wrote {len(store) * (1 + len(angles)):,} training images (from {len(store):,}) and {len(held):,} "
        f"unchanged validation images to {out}"
    )


def _names(samples: Sequence[Sample]) -> list[str]:
    stems = [Path(name).stem if not sample.windows else name for sample in samples for name in sample.names]
    return stems if len(set(stems)) == len(stems) else [f"{index:05d}_{stem}" for index, stem in enumerate(stems)]


def _copy(labelled: np.ndarray, augment: MaskAugment, angle: float | None, seed: int) -> np.ndarray:
    """Turned by a fixed angle, or else at random. The corners are filled by mirroring, image and mask alike."""
    mirrored = {"border_mode": cv2.BORDER_REFLECT_101, "p": 1}
    if angle is not None:
        steps = [A.Affine(rotate=(angle, angle), **mirrored)]
    else:
        zoom, turn = 1 + augment.scale, 45 * augment.any_angle
        steps = [
            A.RandomRotate90(p=float(augment.turns)),
            A.HorizontalFlip(p=0.5 * augment.flips),
            A.Affine(scale=(1 / zoom, zoom), keep_ratio=True, rotate=(-turn, turn), **mirrored),
            A.ColorJitter(augment.brightness, augment.contrast, augment.saturation, hue=0, p=1)
            if labelled.shape[2] == 4
            else A.RandomBrightnessContrast(augment.brightness, augment.contrast, p=1),
            A.MultiplicativeNoise((1 - augment.tint, 1 + augment.tint), per_channel=True, p=1),
            A.GaussNoise(std_range=(augment.noise, augment.noise), p=0.5 * (augment.noise > 0)),
        ]
    result = A.Compose(steps, seed=seed)(image=labelled[..., :-1].copy(), mask=labelled[..., -1].copy())
    return np.dstack([result["image"], result["mask"]])


def _save(labelled: np.ndarray, folder: Path, name: str, coding: Coding, pixel_size: float | None) -> None:
    """The mask is written in the source's own coding, so that the same config reads it."""
    labels = labelled[..., -1]
    codes = np.full(256, NO_CLASS, np.int64)
    codes[list(coding.labels.values())] = list(coding.labels)
    if coding.kind == "colours":
        mask = Image.fromarray(labels)
        mask.putpalette(np.stack([codes >> 16, codes >> 8, codes], 1).astype(np.uint8).tobytes())
    elif coding.kind == "values":
        mask = Image.fromarray(codes.astype(np.uint8 if codes.max() < 256 else np.uint16)[labels])
    elif coding.kind == "drawn":
        mask = Image.fromarray(labels)
    else:
        mask = Image.fromarray((labels == 1) * np.uint8(255))
    pixels = labelled[..., :-1]
    save_copy(folder / "images" / f"{name}{copy_suffix(Path(), pixels)}", pixels, pixel_size)
    (folder / "masks").mkdir(exist_ok=True)
    mask.save(folder / "masks" / f"{name}.png")
