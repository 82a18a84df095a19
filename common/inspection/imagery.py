"""Reading every pixel of a data set's images, as training would, without keeping them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from common.data.decode import strips, window_of
from common.data.faults import checking
from common.data.imagery import ANY_VALUES, Reading, Scene
from common.data.reading import fit_reading
from common.data.splits import Labelled
from common.display.draw import shrink
from common.inspection.findings import likeness
from common.settings.data import ImagerySettings
from common.tiling import Rect

SHOWN_SIDE = 1024


def reading_for(images: Sequence[Labelled], settings: ImagerySettings, root: Path) -> Reading:
    """Fitted on a few images that open."""
    sound = []
    for image in images[:: max(len(images) // 48, 1)]:
        with checking(image.path, "corrupt image"), Scene(image.path, ANY_VALUES) as scene:
            scene.read(Window(0, 0, min(scene.grid.width, 2048), min(scene.grid.height, 2048)))
            sound.append(image)
    return fit_reading(sound, settings, root) if sound else Reading()


def read_through(scene: Scene) -> np.ndarray:
    """The scene's `likeness`."""
    scale = min(1, 256 / max(scene.grid.width, scene.grid.height))
    parts = []
    for rect in strips(Rect(0, 0, scene.grid.width, scene.grid.height)):
        parts.append(shrink(scene.read(window_of(rect))[0], round(max(rect.width, rect.height) * scale))[0])
    width = min(part.shape[1] for part in parts)
    return likeness(np.vstack([part[:, :width] for part in parts]))


def around(point: Sequence[float], scene: Scene) -> Rect:
    """The part of an image to show: all of a small one."""
    extent = np.array([scene.grid.width, scene.grid.height])
    size = extent if extent.max() <= 2.5 * SHOWN_SIDE else np.minimum(extent, SHOWN_SIDE)
    corner = (np.array(point) - size / 2).clip(0, extent - size).astype(int)
    return Rect(*corner.tolist(), *(corner + size).tolist())
