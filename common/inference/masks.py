"""Masks from scenes of any size, a finished block at a time."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from common.card import NO_CLASS
from common.inference.arrays import Array, beside, largest, library_of, mix, on_host
from common.inference.blend import Blender
from common.inference.predictor import Job, Predictor, Progress, Source, Tile
from common.tiling import Rect, blocks

_RESAMPLED_BLOCK = 1024


class MaskBlock(NamedTuple):
    rect: Rect
    """On the scene's own grid."""
    labels: np.ndarray
    """Positions in the model's list of classes, and NO_CLASS where the scene has no data."""
    probabilities: Array | None

    def confidence(self) -> np.ndarray:
        """The chosen class's probability in percent, as uint8."""
        if self.probabilities is None:
            return self.labels
        classes = beside(self.probabilities, np.arange(len(self.probabilities), dtype=np.uint8))[:, None, None]
        chosen = (self.probabilities * (beside(self.probabilities, self.labels) == classes)).sum(0)
        return np.where(self.labels == NO_CLASS, np.uint8(NO_CLASS), on_host((chosen * 100).round()).astype(np.uint8))


class MaskPredictor(Predictor[Array]):
    def predict(self, source: str | Path | np.ndarray) -> np.ndarray:
        """The `[H, W]` labels of a file or an `[H, W, bands]` array; 255 where it has no data."""
        [labels] = self.whole_masks([Path(source) if isinstance(source, str) else source])
        return labels

    def whole_masks(self, sources: Iterable[Source]) -> Iterator[np.ndarray]:
        for job, finished in self.stream(sources):
            labels = np.empty((job.scene.grid.height, job.scene.grid.width), np.uint8)
            for block in finished:
                labels[block.rect.slices] = block.labels
            yield labels

    def stream(
        self, sources: Iterable[Source], thumbnails: bool = False, progress: Progress | None = None
    ) -> Iterator[tuple[Job, Iterator[MaskBlock]]]:
        for job, results in self._stream(sources, thumbnails, progress):
            yield job, self._blocks(job, results)

    def _infer(self, tiles: np.ndarray) -> list[Array]:
        total, count = None, 0
        for view, output in self._opinions(tiles, self._views):
            output = output.swapaxes(2, 3) if view.transpose else output
            if axes := [axis for axis, mirrored in ((2, view.mirror_y), (3, view.mirror_x)) if mirrored]:
                output = library_of(output).flip(output, axes)
            total, count = output if total is None else total + beside(total, output), count + 1
        assert total is not None
        return list(total if count == 1 else total / count)

    def _blocks(self, job: Job, results: Iterator[tuple[Tile, Array | None]]) -> Iterator[MaskBlock]:
        with closing(Blender(job.tiling)) as blender:
            for tile, output in results:
                unpadded = None if output is None else output[:, : tile.rect.height, : tile.rect.width]
                rect, probabilities = blender.add(tile.rect, unpadded)
                if job.scale == (1, 1):
                    valid = None if tile.valid is None else tile.valid[: rect.height, : rect.width]
                    yield self._label(rect, probabilities, valid)
                else:
                    yield from self._on_own_grid(job, rect, probabilities)

    def _on_own_grid(self, job: Job, rect: Rect, probabilities: Array | None) -> Iterator[MaskBlock]:
        """Interpolate probabilities, not labels, at the scene's pixels whose centres lie in a block of the model's."""
        own = Rect(*(math.ceil(edge / scale - 0.5) for edge, scale in zip(rect, job.scale * 2, strict=True)))
        for part in blocks(own.width, own.height, _RESAMPLED_BLOCK):
            part = Rect(part.left + own.left, part.top + own.top, part.right + own.left, part.bottom + own.top)
            if probabilities is None:
                yield self._label(part, None, None)
                continue
            rows, columns = (
                (np.arange(part[axis], part[axis + 2]) + 0.5) * job.scale[axis] - rect[axis] - 0.5 for axis in (1, 0)
            )
            resampled = _rows_at(_rows_at(probabilities, rows).swapaxes(1, 2), columns).swapaxes(1, 2)
            window = Window(part.left, part.top, part.width, part.height)
            yield self._label(part, resampled, job.scene.read(window)[1] if job.scene.may_have_gaps else None)

    def _label(self, rect: Rect, probabilities: Array | None, valid: np.ndarray | None) -> MaskBlock:
        if probabilities is None:
            return MaskBlock(rect, np.full((rect.height, rect.width), NO_CLASS, np.uint8), None)
        weighed = probabilities
        if self.card.thresholds:
            weighed = probabilities / beside(probabilities, np.array(self.card.thresholds, np.float32))[:, None, None]
        labels = on_host(largest(weighed))
        if valid is not None:
            labels[~valid] = NO_CLASS
        return MaskBlock(rect, labels, probabilities)


def _rows_at(planes: Array, positions: np.ndarray) -> Array:
    """Rows of `[classes, H, W]` between the stored ones."""
    positions = positions.clip(0, planes.shape[1] - 1)
    above, below = (planes[:, beside(planes, whole(positions).astype(np.int64))] for whole in (np.floor, np.ceil))
    return mix(above, below, positions[:, None] % 1)
