"""Training batches for detection: which images go where on each canvas, and where their boxes end up."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from common import team
from common.boxes import areas, intersect, sizes, to_centred, transform
from common.data.imagery import FILL
from common.data.labels.dataset import LabelledImage
from common.data.store import Piece, Store
from common.tiling import round_up
from common.training.augment import canvas_side, draw_views, sampling_grid, warp
from common.training.task import Batch
from detection.config import TrainConfig
from detection.looks import Looks
from detection.paste import MOST_PASTES, RareObjects, blend_patches
from detection.regions import class_shares, find_regions, repeat_factors

# Less of an object than this is background; the parts that tile borders leave in prediction are larger.
_LEAST_VISIBLE = 0.2
_LEAST_SIDE = 2
_TRIAL_BATCHES, _SPARE_BOXES = 24, 1.4


class BoxBatches:
    """Images keep their own scale, so a large one gives as many crops an epoch as it holds."""

    def __init__(
        self,
        images: Sequence[LabelledImage],
        store: Store,
        names: Sequence[str],
        config: TrainConfig,
        fixed: bool = False,
    ) -> None:
        """`fixed` gives every batch the same shapes, as a CUDA graph needs."""
        self._images, self._store, self._config = images, store, config
        reach = config.crop_size / config.zoom
        self._regions = regions = find_regions(images, store, len(names), reach)
        self.count = math.ceil((config.crops_per_epoch or regions.crops.sum()) / config.batch_size)
        weights = regions.crops * repeat_factors(regions.holds, config.repeat_below)
        self._shares = weights / weights.sum()
        self._rare = RareObjects(
            images if config.augment.paste else [], class_shares(regions.holds) < config.rare_below
        )
        self._pastes = config.augment.paste * (reach / 512) ** 2
        self._looks = Looks(config.augment, names)
        self._side, self._most_boxes = 0, 0
        if fixed:
            self._side = canvas_side(np.eye(2)[None] * (1 + config.augment.scale) / config.zoom, config.crop_size)
            rng = np.random.default_rng(0)
            trials = islice((batch for _ in range(_TRIAL_BATCHES) for batch in self.epoch(rng, 0)), _TRIAL_BATCHES)
            self._most_boxes = round_up(int(_SPARE_BOXES * max(len(batch["targets"]) for batch in trials)) + 1, 128)

    def epoch(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        augment = self._config.augment
        draws = self.count * self._config.batch_size
        # Evenly spaced draws give each region its due in every epoch.
        order = np.searchsorted(self._shares.cumsum(), (np.arange(draws) + rng.random()) / draws)
        order = rng.permutation(order.clip(max=len(self._shares) - 1)).reshape(self.count, -1)
        for leaders in team.deal(order, rng):
            partners = rng.choice(order.ravel(), (len(leaders), 3))
            mosaics = rng.random(len(leaders)) < augment.mosaic * (progress < augment.mosaic_until)
            groups = [
                [first, *rest] if mosaic else [first]
                for first, rest, mosaic in zip(leaders, partners, mosaics, strict=True)
            ]
            yield self._batch(rng, groups)

    def crops(self, batch: Batch) -> Tensor:
        """The network's input, from a batch on the device."""
        canvases = batch["canvases"]
        if "patches" in batch:
            canvases = blend_patches(canvases, batch["patches"], batch["patch_bounds"])
        grid = sampling_grid(batch["views"], canvases.shape[1], self._config.crop_size)
        return self._looks.apply(warp(canvases, grid), batch["looks"])

    def _batch(self, rng: np.random.Generator, groups: list[list[int]]) -> Batch:
        crop = self._config.crop_size
        views = draw_views(rng, len(groups), self._config.augment) / self._config.zoom
        side = self._side or canvas_side(views, crop)
        pieces, patches, targets, looks = [], [], [], []
        patch_bounds = np.zeros((len(groups), MOST_PASTES, 4))
        for canvas, (group, view) in enumerate(zip(groups, views, strict=True)):
            seen = canvas_side(view[None], crop)
            low, high = (side - seen) // 2, (side + seen) // 2
            placed = self._place(rng, canvas, group, low, high)
            pieces += placed
            objects = self._objects(placed)
            if self._rare and (count := rng.poisson(self._pastes)):
                pasted = self._rare.place(rng, canvas, count, (low, low, high, high), objects[:, 1:5])
                patches += pasted
                patch_bounds[canvas, : len(pasted)] = np.reshape([piece.bounds for piece in pasted], (-1, 4))
                objects = np.vstack([objects, self._objects(pasted)])
            inverse = np.linalg.inv(view)
            to_crop = np.column_stack([inverse, crop / 2 - inverse @ (side / 2, side / 2)])
            visible = intersect(transform(objects[:, 1:5], to_crop), (0, 0, crop, crop))
            whole = objects[:, 5] * abs(np.linalg.det(inverse))
            kept = (areas(visible) >= _LEAST_VISIBLE * whole) & (sizes(visible).min(1, initial=crop) >= _LEAST_SIDE)
            rows = np.column_stack([np.full(len(objects), canvas), objects[:, 0], to_centred(visible) / crop])
            targets.append(rows[kept])
            looks.append(self._looks.draw(rng, objects[kept, 0].astype(int)))
        if self._most_boxes:
            # The very rare batch that has more boxes than room gives up its densest crops.
            while sum(map(len, targets)) > self._most_boxes:
                densest = int(np.argmax([len(own) for own in targets]))
                targets[densest], patch_bounds[densest] = targets[densest][:0], 0
                pieces = [piece for piece in pieces if piece.canvas != densest]
            targets.append(np.zeros((self._most_boxes - sum(map(len, targets)), 6)))
        # A target is a box's crop, its class, and its centre and size as fractions of the crop.
        arrays = {"views": views, "targets": np.concatenate(targets), "looks": np.array(looks)}
        batch = {"canvases": self._store.compose(pieces, len(groups), side, FILL)}
        if patches or (self._side and self._rare):
            batch["patches"] = self._store.compose(patches, len(groups), side, FILL)
            arrays["patch_bounds"] = patch_bounds
        return batch | {name: torch.from_numpy(values.astype(np.float32)) for name, values in arrays.items()}

    def _objects(self, pieces: Sequence[Piece]) -> np.ndarray:
        """A row for each object that the pieces show: its class, its shown part on the canvas, and its whole area."""
        rows = [np.empty((0, 6))]
        for piece in pieces:
            image = self._images[piece.image]
            shown = intersect(image.boxes + (piece.x, piece.y) * 2, piece.bounds)
            near = areas(shown) > 0
            rows.append(np.column_stack([image.labels[near], shown[near], areas(image.boxes[near])]))
        return np.concatenate(rows)

    def _place(self, rng: np.random.Generator, canvas: int, group: list[int], low: int, high: int) -> list[Piece]:
        """Fill the square from `low` to `high` with one region, or with four around a random point."""
        cells = [(low, low, high, high)]
        if len(group) == 4:
            x, y = (low + (high - low) * rng.uniform(0.25, 0.75, 2)).astype(int).tolist()
            cells = [(low, low, x, y), (x, low, high, y), (low, y, x, high), (x, y, high, high)]
        pieces = []
        for region, cell in zip(group, cells, strict=True):
            index, bounds = int(self._regions.images[region]), self._regions.bounds[region]
            extent = np.subtract(cell[2:], cell[:2])
            slack = extent - self._images[index].size
            # Any point is as likely to be the centre, or an image's edges would be seen far less than its middle.
            shift = (extent / 2 - rng.uniform(bounds[:2], bounds[2:])).clip(np.minimum(slack, 0), np.maximum(slack, 0))
            x, y = (cell[:2] + shift).round().astype(int).tolist()
            pieces.append(Piece(canvas, index, x, y, cell))
        return pieces
