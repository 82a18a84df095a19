"""Scoring masks: the real tiled prediction on whole images, into one confusion matrix."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import NamedTuple, Protocol

import numpy as np

from common import team
from common.card import NO_CLASS, Category
from common.data.decode import Decoded
from common.data.store import Store
from common.display.draw import draw_mask, sheet, shrink, with_legend
from common.display.report import Evaluation, Picture, Section
from common.inference.masks import MaskPredictor
from common.scoring.confusion import Confusion
from common.scoring.evidence import Part, Tally
from common.tiling import Rect, blocks

_EXAMPLES = 10
_EXAMPLE_SIDE = 512


class ExtraScore(Protocol):
    """A task's own headline score: an F1 over patches."""

    name: str

    def count(self, index: int, truth: np.ndarray, predicted: np.ndarray) -> tuple[int, int, int]:
        """The right, the true and the claimed patches."""


class _Example(NamedTuple):
    miou: float
    mixed: bool
    image: int
    rect: Rect
    predicted: np.ndarray


def score_masks(
    predictor: MaskPredictor,
    store: Store,
    names: Sequence[str],
    extra: ExtraScore | None = None,
    images: Iterable[Decoded] | None = None,
) -> Evaluation:
    """`images` stand in for the store's own, to score altered or counted ones against its masks."""
    classes = predictor.card.classes

    def score_image(index: int, predicted: np.ndarray) -> tuple[np.ndarray, tuple[int, int, int] | None]:
        truth, counts = store[index][..., -1], np.zeros((len(classes), len(classes)), np.int64)
        for rect in blocks(truth.shape[1], truth.shape[0], _EXAMPLE_SIDE):
            counted = truth[rect.slices] != NO_CLASS
            own = Confusion.of(truth[rect.slices][counted], predicted[rect.slices][counted], len(classes))
            counts += own.counts
            # Slivers at an image's edge would fill both lists.
            if counted.sum() > min(_EXAMPLE_SIDE**2, truth.size) / 8:
                mixed = int(np.count_nonzero(own.support)) > 1
                examples.append(_Example(own.miou, mixed, index, rect, predicted[rect.slices].copy()))
                examples[:] = {id(item): item for part in _extremes(examples) for item in part}.values()
        return counts, extra.count(index, truth, predicted) if extra else None

    examples: list[_Example] = []
    masks = predictor.whole_masks(store.images(predictor.card.channels) if images is None else images)
    scored = team.gather(starmap(score_image, zip(team.mine(range(len(store))), masks, strict=True)))
    by_image, extra_counts = np.array([counts for counts, _ in scored]), np.array([own for _, own in scored])
    best, worst = _extremes([item for own in team.gather([examples]) for item in own])
    total, scores = Confusion(by_image.sum(0)), {}
    evidence: dict[str, Part] = {"pixels": lambda: Tally.of(by_image)}
    if extra:
        right, true, claimed = np.sum(extra_counts, 0).tolist()
        scores[extra.name] = 2 * right / max(true + claimed, 1)
        evidence["patches"] = lambda: Tally(*extra_counts.T[..., None])
    scores |= {"miou": total.miou, "pixel_accuracy": total.accuracy}
    per_class = total.table(
        classes, "pixels", iou=total.iou, dice=total.dice, precision=total.precision, recall=total.recall
    )

    def sections() -> list[Section]:
        from common.display.plots import confusion_matrix

        order = "Image, labels and prediction. Ignored pixels have no tint."
        matrix = confusion_matrix(total.counts, predictor.card.names)
        return [
            Section("Confusion", [matrix], "Shares of each true class's pixels."),
            Section("Best tiles", [_draw(example, store, names, classes) for example in best], order),
            Section("Worst tiles", [_draw(example, store, names, classes) for example in worst], order),
        ]

    details = {"confusion": total.counts.tolist()}
    return Evaluation(scores, per_class, sections, list(names), evidence, predictor.card.thresholds, details)


def _extremes(examples: Sequence[_Example]) -> tuple[list[_Example], list[_Example]]:
    best = sorted(examples, key=lambda item: (not item.mixed, -item.miou))
    return best[:_EXAMPLES], sorted(examples, key=lambda item: item.miou)[:_EXAMPLES]


def _draw(example: _Example, store: Store, names: Sequence[str], classes: Sequence[Category]) -> Picture:
    tile = store[example.image][example.rect.slices]
    pixels = tile[..., :3]
    panels = [pixels, draw_mask(pixels, tile[..., -1], classes), draw_mask(pixels, example.predicted, classes)]
    picture = with_legend(sheet([shrink(panel, 256)[0] for panel in panels], 3), classes)
    return Picture(
        picture, f"mIoU {example.miou:.2f}: {names[example.image]} at x {example.rect.left}, y {example.rect.top}"
    )
