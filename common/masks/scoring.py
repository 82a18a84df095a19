"""Scoring masks: the real tiled prediction on whole images, into one confusion matrix."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from common.card import NO_CLASS, Category
from common.data.store import Decoded, Store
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
    by_image = np.zeros((len(store), len(classes), len(classes)), np.int64)
    extra_counts = []
    best: list[_Example] = []
    worst: list[_Example] = []
    for index, predicted in enumerate(
        predictor.whole_masks(store.images(predictor.card.channels) if images is None else images)
    ):
        truth = store[index][..., -1]
        if extra:
            extra_counts.append(extra.count(index, truth, predicted))
        for rect in blocks(truth.shape[1], truth.shape[0], _EXAMPLE_SIDE):
            counted = truth[rect.slices] != NO_CLASS
            own = Confusion.of(truth[rect.slices][counted], predicted[rect.slices][counted], len(classes))
            by_image[index] += own.counts
            # Slivers at an image's edge would fill both lists.
            if counted.sum() > min(_EXAMPLE_SIDE**2, truth.size) / 8:
                example = _Example(
                    own.miou, int(np.count_nonzero(own.support)) > 1, index, rect, predicted[rect.slices].copy()
                )
                best = sorted([*best, example], key=lambda item: (not item.mixed, -item.miou))[:_EXAMPLES]
                worst = sorted([*worst, example], key=lambda item: item.miou)[:_EXAMPLES]
    total, scores = Confusion(by_image.sum(0)), {}
    evidence: dict[str, Part] = {"pixels": lambda: Tally.of(by_image)}
    if extra:
        right, true, claimed = np.sum(extra_counts, 0).tolist()
        scores[extra.name] = 2 * right / max(true + claimed, 1)
        evidence["patches"] = lambda: Tally(*np.array(extra_counts).T[..., None])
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


def _draw(example: _Example, store: Store, names: Sequence[str], classes: Sequence[Category]) -> Picture:
    tile = store[example.image][example.rect.slices]
    pixels = tile[..., :3]
    panels = [pixels, draw_mask(pixels, tile[..., -1], classes), draw_mask(pixels, example.predicted, classes)]
    picture = with_legend(sheet([shrink(panel, 256)[0] for panel in panels], 3), classes)
    return Picture(
        picture, f"mIoU {example.miou:.2f}: {names[example.image]} at x {example.rect.left}, y {example.rect.top}"
    )
