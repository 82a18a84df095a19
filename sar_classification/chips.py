"""Reading chips of any depth and size as equal uint8 squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from common.cache import content_key
from common.data.decode import Decoded
from common.data.imagery import open_raster, read_whole, readable
from common.data.store import Store
from common.errors import UserError

_FITTING_CHIPS = 500
_FILES_A_TASK = 256


def read_values(path: Path) -> np.ndarray:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        with readable(path), open_raster(path) as dataset:
            return one_band(read_whole(dataset).transpose(1, 2, 0), path)
    try:
        # Opening a file with GDAL takes several times as long as decoding a chip with Pillow.
        with Image.open(path) as image:
            return one_band(np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA", "1") else image), path)
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged or is not a chip. Replace or remove it.") from error


def one_band(values: np.ndarray, name: object) -> np.ndarray:
    values = np.atleast_3d(values)
    if values.shape[2] > 1 and (values != values[..., :1]).any():
        if values.shape[2] == 3 and values.dtype == np.uint8 and np.ptp(values, 2).mean() < 4:
            return values.mean(2).round().astype(np.uint8)  # Grey that JPEG has tinged.
        raise UserError(f"{name} has {values.shape[2]} different bands, and a chip has one. Keep one polarisation.")
    return np.abs(values[..., 0]) if values.dtype.kind == "c" else values[..., 0]


@dataclass(frozen=True)
class ChipReading:
    side: int
    stretch: tuple[float, float] | None = None
    """The values, or their decibels, that become 0 and 255. Without it, chips must be 8-bit."""
    decibels: bool = False
    given: bool = False
    """The user gave the stretch, so it applies to 8-bit chips too."""

    def chip(self, values: np.ndarray, name: object) -> np.ndarray:
        if (values.dtype == np.uint8) != (self.stretch is None) and not self.given:
            expected = "8-bit" if self.stretch is None else "deeper than 8 bits"
            raise UserError(
                f"{name} is {values.dtype}, and the model's chips are {expected}. "
                "Say which of its values are black and white with --stretch LOW HIGH."
            )
        top, left = ((length - self.side) // 2 for length in values.shape)
        values = values[max(top, 0) :, max(left, 0) :][: self.side, : self.side]
        if self.stretch:
            low, high = self.stretch
            scaled = ((_decibels(values) if self.decibels else values.astype(np.float32)) - low) * (255 / (high - low))
            values = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
        # Mirrored clutter, because a flat border would show the chip's size, which often gives its class away.
        spare = [self.side - length for length in values.shape]
        return np.pad(values, [(gap // 2, gap - gap // 2) for gap in spare], "symmetric") if any(spare) else values


def fit_reading(paths: Sequence[Path], side: int, stretch: tuple[float, float] | None) -> ChipReading:
    """Amplitudes span orders of magnitude, so they are stretched in decibels; negative values are decibels already."""
    if stretch:
        return ChipReading(side, stretch, given=True)
    if read_values(paths[0]).dtype == np.uint8:
        return ChipReading(side)
    values = np.concatenate([read_values(path).ravel() for path in paths[:: len(paths) // _FITTING_CHIPS + 1]])
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values) or not np.ptp(values):
        raise UserError(f"Chips such as {paths[0]} are blank. Check how they were exported.")
    decibels = bool(values.min() > 0)
    low, high = np.percentile(_decibels(values) if decibels else values, [0.1, 100]).tolist()
    return ChipReading(side, (low, high), decibels)


def _decibels(amplitudes: np.ndarray) -> np.ndarray:
    levels: np.ndarray = 20 * np.log10(np.maximum(amplitudes.astype(np.float32), 1e-30))
    return levels


def decode_chips(paths: Sequence[Path], reading: ChipReading) -> Store:
    def decode(group: Sequence[Path]) -> list[Decoded]:
        return [Decoded(reading.chip(read_values(path), path)[..., None]) for path in group]

    groups = [paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK)]
    return Store.build(content_key(paths, reading), groups, decode)
