"""Generated SAR-like chips for the demo and the tests: bright scatterers and a shadow, under speckle."""

from pathlib import Path

import cv2
import numpy as np

from common.display.draw import save_picture

# Each part's offset along the vehicle, its length and its width.
_VEHICLES = {
    "car": [(0, 12, 6)],
    "truck": [(-10, 5, 7), (4, 17, 8)],
    "bus": [(0, 32, 6)],
    "tank": [(0, 18, 14), (14, 12, 2)],
}


def paint_chip(rng: np.random.Generator, name: str) -> np.ndarray:
    side, angle = int(rng.integers(56, 72)), rng.uniform(0, 2 * np.pi)
    body = np.zeros((side, side), np.float32)
    centre = side / 2 + rng.uniform(-2, 2, 2)
    for offset, length, width in _VEHICLES[name]:
        place = centre + offset * np.array([np.cos(angle), np.sin(angle)])
        corners = cv2.boxPoints((place.tolist(), (length, width), np.degrees(angle)))
        cv2.fillConvexPoly(body, corners.round().astype(np.int32), 1)
    reflectivity = np.where(body > 0, 150, np.where(np.roll(body, -6, 0) > 0, 12, 42))
    amplitude = cv2.GaussianBlur(reflectivity.astype(np.float32), (3, 3), 0.7) * rng.rayleigh(0.8, body.shape)
    chip: np.ndarray = amplitude.clip(0, 255).astype(np.uint8)
    return chip


def write_chips(folder: Path, count: int) -> None:
    names = list(_VEHICLES)
    for number, (split, size) in enumerate({"train": count, "val": count // 5, "test": count // 5}.items()):
        for index in range(max(size, len(names))):
            name = names[index % len(names)]
            save_picture(
                folder / split / name / f"chip_{index}.png", paint_chip(np.random.default_rng([number, index]), name)
            )
