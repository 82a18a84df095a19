"""Boxes from scenes of any size."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from common.boxes import Detections, areas, centres, from_centred, fuse, intersect, suppress, transform
from common.card import ModelCard
from common.inference.arrays import Array, on_host
from common.inference.backends import Backend
from common.inference.join import join_tiles
from common.inference.predictor import Job, Predictor, Progress, Source, Tile, pad_tile
from common.inference.views import View
from common.settings.running import ModelOptions

SCORING_FLOOR = 0.001
DEFAULT_CONFIDENCE = 0.25
# Every candidate that scores this much is kept, however dense the tile. Only the faint tail is limited.
_ALWAYS_KEPT_SCORE = 0.05
_FAINT_CANDIDATES_A_PIXEL = 4000 / 512**2


class BoxPredictor(Predictor[Detections]):
    def __init__(
        self,
        card: ModelCard,
        backends: Sequence[Backend],
        options: ModelOptions,
        confidence: float | None = None,
        nms_iou: float | None = None,
    ) -> None:
        super().__init__(card, backends, options)
        self.floors = score_floors(card, confidence)
        self._nms_iou = card.nms_iou if nms_iou is None else nms_iou
        # Views take the scales in turn, so that scales cost no passes of their own.
        scales = options.tta_scales if options.tta and not (self._fixed_side or card.input_size) else [1.0]
        self._views_by_scale: dict[float, list[View]] = {}
        for scale, view in islice(zip(cycle(scales), cycle(self._views)), max(len(scales), len(self._views))):
            self._views_by_scale.setdefault(scale, []).append(view)
        # The parts of a cut object, and single opinions of a fused box, score lower than the whole.
        self._candidate_floor = min(self.floors.min(), max(SCORING_FLOOR, self.floors.min() / 3))

    def predict(self, source: str | Path | np.ndarray) -> Detections:
        """The boxes of a file or an `[H, W, bands]` array, in its pixels, best first."""
        [(_, found)] = self.stream([Path(source) if isinstance(source, str) else source])
        return found

    def stream(
        self, sources: Iterable[Source], thumbnails: bool = False, progress: Progress | None = None
    ) -> Iterator[tuple[Job, Detections]]:
        for job, results in self._stream(sources, thumbnails, progress):
            parts = [(tile.rect, _place(found, tile)) for tile, found in results if found is not None]
            found = join_tiles(parts, job.tiling)
            found = found[found.scores >= self.floors[found.labels]]
            yield job, found.with_boxes(found.boxes / (job.scale * 2))[np.argsort(-found.scores, kind="stable")]

    def _infer(self, tiles: np.ndarray) -> list[Detections]:
        opinions: list[list[Detections]] = [[] for _ in tiles]
        for scale, views in self._views_by_scale.items():
            scaled = _rescale(tiles, scale)
            height, width = scaled.shape[1:3]
            for view, outputs in self._opinions(scaled, views):
                for of_tile, output in zip(opinions, outputs, strict=True):
                    found = suppress(self._candidates(output, height * width), self._nms_iou)
                    of_tile.append(found.with_boxes(transform(found.boxes, _undo(view, width, height)) / scale))
        return [fuse(of_tile, self._nms_iou) for of_tile in opinions]

    def _candidates(self, output: Array, pixels: int) -> Detections:
        """From `[4 + classes, anchors]`. An anchor may stand for several classes, which rare ones need."""
        if getattr(output, "is_cuda", False):  # Sifting there keeps the copy small.
            output = output[:, output[4:].amax(0) > self._candidate_floor]
        values = on_host(output)
        labels, anchors = np.nonzero(values[4:] > self._candidate_floor)
        found = Detections(values[:4, anchors].T, values[4 + labels, anchors], labels)
        most = int((found.scores >= _ALWAYS_KEPT_SCORE).sum() + _FAINT_CANDIDATES_A_PIXEL * pixels)
        if len(found) > most:
            found = found[np.argpartition(-found.scores, most)[:most]]
        return Detections(from_centred(found.boxes.astype(np.float64)), found.scores.astype(np.float64), found.labels)


def score_floors(card: ModelCard, confidence: float | None) -> np.ndarray:
    if confidence is None and card.thresholds:
        return np.array(card.thresholds)
    return np.full(len(card.classes), DEFAULT_CONFIDENCE if confidence is None else confidence)


def _rescale(tiles: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return tiles
    return np.stack([pad_tile(cv2.resize(tile, None, fx=scale, fy=scale)) for tile in tiles])


def _undo(view: View, width: int, height: int) -> np.ndarray:
    across = [-1, 0, width] if view.mirror_x else [1, 0, 0]
    down = [0, -1, height] if view.mirror_y else [0, 1, 0]
    return np.array([across, down], np.float64)[:, [1, 0, 2] if view.transpose else [0, 1, 2]]


def _place(found: Detections, tile: Tile) -> Detections:
    """A tile's boxes in the scene's coordinates, without those on padding or on pixels with no data."""
    boxes = intersect(found.boxes, (0, 0, tile.rect.width, tile.rect.height))
    found = found.with_boxes(boxes)[areas(boxes) > 0]
    if tile.valid is not None:
        columns, rows = centres(found.boxes).astype(int).T
        found = found[tile.valid[rows, columns]]
    return found.with_boxes(found.boxes + tile.rect[:2] * 2)
