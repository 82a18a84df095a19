"""The one prediction path: scenes become tiles, which a reader, the network and the caller work on at once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from rasterio.windows import Window

from common.card import ModelCard
from common.data.decode import Decoded
from common.data.imagery import FILL, Reading, Scene
from common.data.reading import prediction_reading
from common.errors import UserError
from common.inference.arrays import Array
from common.inference.backends import Backend
from common.inference.thumbnail import Thumbnail
from common.inference.views import View, views_of
from common.settings.running import ModelOptions
from common.threads import ordered_map, prefetch
from common.tiling import Rect, Tiling, round_up

Source = Path | np.ndarray | Decoded
Progress = Callable[[float], object]
R = TypeVar("R")

# Training zooms by more than this, so a smaller difference is not worth the blur of resampling.
_PIXEL_SIZE_TOLERANCE = 1.15
_MOST_ENLARGEMENT = 8


@dataclass(eq=False)
class Job:
    """A scene, and its tiles on the model's grid, which is the scene's own unless it is resampled."""

    scene: Scene
    tiling: Tiling
    thumbnail: Thumbnail | None = None

    @property
    def scale(self) -> tuple[float, float]:
        """The model's pixels for each of the scene's, across and down."""
        return self.tiling.width / self.scene.grid.width, self.tiling.height / self.scene.grid.height


@dataclass
class Tile:
    job: Job
    rect: Rect
    pixels: np.ndarray | None
    """Padded for the network; None if the tile holds no data."""
    valid: np.ndarray | None


class Predictor(Generic[R]):
    def __init__(self, card: ModelCard, backends: Sequence[Backend], options: ModelOptions) -> None:
        self.card, self.backends, self.options = card, backends, options
        sides = {backend.fixed_side for backend in backends if backend.fixed_side and not card.input_size}
        if sides and len(sides | {options.tile_size or min(sides)}) > 1:
            raise UserError(
                f"The exported model takes only tiles of {min(sides)} px. Export it with another --tile-size."
            )
        self._fixed_side = min(sides, default=None)
        self._tile = self._fixed_side or options.tile_size or card.tile_size
        self._overlap = (
            min(card.overlap, round_up(self._tile // 8), self._tile // 64 * 32)
            if options.overlap is None
            else options.overlap
        )
        if 2 * self._overlap > self._tile:
            raise UserError(f"--overlap can be at most half of the tile size, which is {self._tile}.")
        self._views = views_of(card) if options.tta else [View()]

    def _infer(self, tiles: np.ndarray) -> Sequence[R]:
        """A result for each tile of a batch. It runs on worker threads."""
        raise NotImplementedError

    def _opinions(self, tiles: np.ndarray, views: Sequence[View]) -> Iterator[tuple[View, Array]]:
        for view in views:
            turned = view.apply(tiles)
            for backend in self.backends:
                yield view, backend(turned)

    def _stream(
        self, sources: Iterable[Source], thumbnails: bool, progress: Progress | None
    ) -> Iterator[tuple[Job, Iterator[tuple[Tile, R | None]]]]:
        """Each scene with its tiles' results, in row order. Use up a scene's tiles before asking for the next."""
        workers = min(backend.workers for backend in self.backends)
        opened: set[Scene] = set()
        with ExitStack() as stack:
            stack.callback(_close_all, opened)
            tiles = self._read(sources, thumbnails, opened)
            batches = stack.enter_context(closing(prefetch(self._batches(tiles), ahead=1)))
            finished = stack.enter_context(closing(ordered_map(self._run, batches, workers)))

            def results() -> Iterator[tuple[Tile, R | None]]:
                for batch in finished:
                    for tile, result in batch:
                        yield tile, result
                        if progress:
                            grid = tile.job.scene.grid
                            progress(grid.width * grid.height / len(tile.job.tiling))

            for job, of_scene in groupby(results(), lambda pair: pair[0].job):
                yield job, of_scene
                opened.discard(job.scene)
                job.scene.close()

    def _read(self, sources: Iterable[Source], thumbnails: bool, opened: set[Scene]) -> Iterator[Tile]:
        for source in sources:
            if isinstance(source, Decoded):
                as_stored = Reading(tuple(range(1, source.pixels.shape[2] + 1)), pixel_size=source.pixel_size)
                scene = Scene(source.pixels, as_stored, FILL if source.gaps else None)
            else:
                scene = open_scene(source, self.card, self.options)
            opened.add(scene)
            factor = resampling_factor(scene, self.card, self.options) * self.card.zoom
            width, height = (max(1, round(side * factor)) for side in (scene.grid.width, scene.grid.height))
            job = Job(scene, Tiling(width, height, self._tile, self._overlap))
            if size := self.card.input_size:
                job.tiling = Tiling(size[1], size[0], max(size), 0)
            job.thumbnail = Thumbnail(scene.grid, channels=3) if thumbnails else None
            scene.prepare_rows(math.ceil(self._tile / factor))
            yield from (self._read_tile(job, rect) for rect in job.tiling)

    def _read_tile(self, job: Job, rect: Rect) -> Tile:
        across, down = job.scale
        window = Window(rect.left / across, rect.top / down, rect.width / across, rect.height / down)
        pixels, valid = job.scene.read(window, (rect.height, rect.width))
        if job.thumbnail:
            job.thumbnail.paste(pixels[..., :3], rect, job.scale)
        if valid is not None and not valid.any():
            return Tile(job, rect, None, valid)
        return Tile(job, rect, pad_tile(pixels, self._fixed_side, self.card.finds_masks), valid)

    def _batches(self, tiles: Iterable[Tile]) -> Iterator[list[Tile]]:
        budget = min(backend.batch_pixels for backend in self.backends)
        for shape, alike in groupby(tiles, lambda tile: None if tile.pixels is None else tile.pixels.shape):
            size = (
                1 if shape is None or not budget else self.options.batch_size or max(1, budget // (shape[0] * shape[1]))
            )
            while batch := list(islice(alike, size)):
                yield batch

    def _run(self, batch: list[Tile]) -> list[tuple[Tile, R | None]]:
        filled = [tile.pixels for tile in batch if tile.pixels is not None]
        results = self._infer(np.stack(filled)) if filled else [None] * len(batch)
        return list(zip(batch, results, strict=True))


def pad_tile(pixels: np.ndarray, fixed_side: int | None = None, mirror: bool = False) -> np.ndarray:
    """Detectors have learned that FILL is nothing. Masks ignore it in training, and may take it for a roof."""
    height, width, channels = pixels.shape
    shape = fixed_side or round_up(height), fixed_side or round_up(width)
    if mirror:
        return np.pad(pixels, [(0, shape[0] - height), (0, shape[1] - width), (0, 0)], "symmetric")
    padded = np.full((*shape, channels), FILL, np.uint8)
    padded[:height, :width] = pixels
    return padded


def _close_all(scenes: Iterable[Scene]) -> None:
    for scene in scenes:
        scene.close()


def open_scene(source: Path | np.ndarray, card: ModelCard, options: ModelOptions) -> Scene:
    """Open a scene, unless the model would give a wrong map of it."""
    scene = Scene(source, prediction_reading(card, options))
    if (
        scene.grey and card.bands == "rgb" and not options.bands and not card.input_size
    ):  # Some of any set of photos are grey.
        problem = "has one band, and the model was trained on colour. To use it as grey all the same, add --bands 1 1 1"
    elif card.stretch and not options.stretch and scene.looks_blank():
        low, high = card.stretch[0]
        problem = f"is blank under the model's stretch of {low:g} to {high:g}. Give its own range as --stretch LOW HIGH"
    else:
        return scene
    scene.close()
    raise UserError(f"{scene.name} {problem}.")


def resampling_factor(scene: Scene, card: ModelCard, options: ModelOptions) -> float:
    """How much to enlarge a scene so that its pixels are like those of training."""
    if not (options.resample and card.pixel_size and scene.pixel_size):
        return 1.0
    factor = scene.pixel_size / min(max(scene.pixel_size, card.pixel_size[0]), card.pixel_size[1])
    if factor > _MOST_ENLARGEMENT:
        raise UserError(
            f"{scene.name} has {scene.pixel_size:.3g} m pixels, far too coarse for a model trained at "
            f"{card.pixel_size[1]:.3g} m. If its georeference is wrong, give --pixel-size; to run it as it is, "
            "--no-resample."
        )
    return factor if max(factor, 1 / factor) > _PIXEL_SIZE_TOLERANCE else 1.0
