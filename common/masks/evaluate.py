"""What a mask task's `evaluate.py` does: scores, robustness and fitted thresholds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from common import team
from common.card import NO_CLASS
from common.data.decode import Decoded
from common.data.partition import scored_split
from common.data.reading import prediction_reading
from common.data.splits import is_generated, split_named
from common.data.store import Store
from common.display.report import Section, publish_evaluation
from common.display.table import format_table
from common.errors import UserError
from common.inference.arrays import on_host
from common.inference.loading import StoredModel
from common.inference.masks import MaskPredictor
from common.masks.coding import Coding
from common.masks.data import decode_samples, mask_census
from common.masks.samples import Sample
from common.masks.scoring import ExtraScore, score_masks
from common.masks.settings import EvaluateMasksSettings
from common.scoring.confusion import Confusion

# Change of gain, change of contrast, and deviation of noise on a 0-1 scale.
_CONDITIONS = {"brightness": (0.3, 0, 0), "contrast": (0, 0.3, 0), "noise": (0, 0, 0.05), "all three": (0.3, 0.3, 0.05)}
_FITTING_PIXELS = 500_000


def evaluate_masks(
    settings: EvaluateMasksSettings,
    models: Sequence[StoredModel],
    root: Path,
    splits: Mapping[str, list[Sample]],
    coding: Coding,
    make_extra: Callable[[Sequence[Sample], Coding], ExtraScore] | None = None,
) -> None:
    team.join()
    card = models[0].card.model_copy(update={"generated_data": is_generated(root)})
    if settings.fit_thresholds and split_named(settings.split) != "val":
        raise UserError("Thresholds are fitted on the validation split only. Drop --split, or --fit-thresholds.")
    samples = scored_split(
        splits, settings.split, partial(mask_census, coding), root, card.val_fraction, models[0].path
    )
    extra = make_extra(samples, coding) if make_extra else None
    tuned = {}
    if settings.fit_thresholds:
        from common.checkpoint import load_checkpoint

        tuned = {model.path: load_checkpoint(model.path) for model in models}
    store = decode_samples([(sample, coding) for sample in samples], prediction_reading(card, settings))
    names = [name for sample in samples for name in sample.names]
    work = store.pixel_count * (8 if settings.tta else 1)
    predictor = MaskPredictor(card, [model.backend(work) for model in models], settings)

    def shown(images: Iterable[Decoded], label: str) -> Iterable[Decoded]:
        return tqdm(images, label, len(store), leave=False, unit=" images")

    notes = []
    if tuned:
        card.thresholds = fit_thresholds(predictor, store, shown(store.images(card.channels), "fitting"))
        for number, (path, checkpoint) in enumerate(tuned.items(), 1):
            checkpoint.card.thresholds, checkpoint.training = card.thresholds, None
            target = settings.out / f"{path.stem}-tuned{f'-{number}' if len(tuned) > 1 else ''}.pt"
            team.from_leader(partial(checkpoint.save, target))
            print(f"Saved {target} with thresholds {card.thresholds}")
        notes.append("The thresholds were fitted on this split, so these scores are a little optimistic.")
    evaluation = score_masks(predictor, store, names, extra, shown(store.images(card.channels), "scoring"))
    evaluation.notes += notes
    if settings.robustness:
        table = {"unchanged": evaluation.scores} | {
            name: score_masks(predictor, store, names, extra, shown(_altered(store, *amounts), name)).scores
            for name, amounts in _CONDITIONS.items()
        }
        text = "Gain and contrast change by 30%, up and down in turn; the noise is Gaussian, of deviation 0.05."
        own_sections = evaluation.sections
        evaluation.sections = lambda: [Section("Robustness", text=text, table=table), *own_sections()]
        evaluation.details["robustness"] = table
        print(format_table(table))
    publish_evaluation(evaluation, card, settings)


def _altered(store: Store, gain: float, contrast: float, noise: float) -> Iterator[Decoded]:
    for index, image in zip(team.mine(range(len(store))), store.images(store.shapes[0, 2] - 1), strict=True):
        pixels = image.pixels.astype(np.float32)
        mean = pixels.mean()
        pixels = ((pixels - mean) * (1 + contrast * (-1) ** (index // 2)) + mean) * (1 + gain * (-1) ** index)
        if noise:
            pixels += 255 * noise * np.random.default_rng(index).standard_normal(pixels.shape, np.float32)
        yield image._replace(pixels=pixels.clip(0, 255).round().astype(np.uint8))


def fit_thresholds(predictor: MaskPredictor, store: Store, images: Iterable[Decoded]) -> list[float]:
    """Raise the mIoU of a sample of the pixels, one class's threshold at a time."""
    step = math.ceil(math.sqrt(store.pixel_count / _FITTING_PIXELS))
    seen, truths = [], []
    for index, (_, blocks) in zip(team.mine(range(len(store))), predictor.stream(images), strict=True):
        for block in blocks:
            truth = store[index][block.rect.slices][::step, ::step, -1]
            if block.probabilities is not None:
                seen.append(on_host(block.probabilities[:, ::step, ::step])[:, truth != NO_CLASS].T)
                truths.append(truth[truth != NO_CLASS])
    return best_thresholds(*(np.concatenate([*chain(*team.gather([own]))]) for own in (seen, truths)))


def best_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    count = probabilities.shape[1]
    thresholds = np.ones(count, np.float32)

    def miou(label: int, value: float) -> float:
        trial = np.where(np.arange(count) == label, np.float32(value), thresholds)
        return Confusion.of(truth, (probabilities / trial).argmax(1), count).miou

    # Mildest first, so that a tie leaves a class alone.
    options = [2 ** (step / 2) for step in sorted(range(-6, 7), key=abs)]
    for label in [*range(count)] * 2:
        thresholds[label] = options[int(np.argmax([miou(label, value) for value in options]))]
    # Scaled to sum to 1, two classes' thresholds are the usual cut on a probability.
    return [round(float(value), 4) for value in thresholds / thresholds.sum()]
