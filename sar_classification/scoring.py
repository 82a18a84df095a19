"""Scoring a classifier, and the pictures of its report."""

import numpy as np

from common import team
from common.data.splits import find_data, is_generated
from common.display.report import Evaluation, Picture, Section, publish_evaluation
from common.inference.loading import open_models
from common.scoring.confusion import Confusion
from common.scoring.evidence import Tally
from common.settings.running import EvaluateSettings
from sar_classification.data import ChipSet, chip_name, load_split
from sar_classification.labels import read_splits
from sar_classification.predictor import BATCH, ChipPredictor, card_reading

_MISTAKES = 24


def score_chips(predictor: ChipPredictor, chips: ChipSet) -> Evaluation:
    batches = (
        np.stack([chips.store[index] for index in chips.indices[start : start + BATCH]])
        for start in team.mine(range(0, len(chips.indices), BATCH))
    )
    probabilities, names = np.concatenate(team.gather(predictor.stream(batches))), predictor.card.names
    predicted = probabilities.argmax(1)
    confusion = Confusion.of(chips.labels, predicted, len(names))
    scores = {"accuracy": confusion.accuracy, "balanced_accuracy": float(np.nanmean(confusion.recall))}
    per_class = confusion.table(
        predictor.card.classes, "chips", accuracy=confusion.recall, precision=confusion.precision
    )

    def sections() -> list[Section]:
        from common.display.plots import confusion_matrix

        wrong = np.flatnonzero(predicted != chips.labels)
        pictures = [
            Picture(
                chips.store[chips.indices[index]].repeat(3, 0).repeat(3, 1).repeat(3, 2),
                f"{names[chips.labels[index]]}, taken for {names[predicted[index]]} "
                f"({probabilities[index].max():.0%}): {chips.paths[index].name}",
                photo=False,
            )
            for index in wrong[np.argsort(-probabilities[wrong].max(1))][:_MISTAKES]
        ]
        return [
            Section("Confusion", [confusion_matrix(confusion.counts, names)], "Shares of each true class's chips."),
            Section("Most confident mistakes", pictures, f"{len(wrong):,} of {len(predicted):,} chips are wrong."),
        ]

    def tally() -> Tally:
        true, claimed = (np.eye(len(names), dtype=np.uint8)[labels] for labels in (chips.labels, predicted))
        return Tally(true * claimed, true, claimed)

    files = list(map(chip_name, chips.paths))
    return Evaluation(
        scores, per_class, sections, files, {"chips": tally}, details={"confusion": confusion.counts.tolist()}
    )


def evaluate_chips(settings: EvaluateSettings) -> None:
    team.join()
    models = open_models(settings.checkpoint, settings, "sar_classification")
    root = find_data(settings.data, "sar_classification")
    card = models[0].card.model_copy(update={"generated_data": is_generated(root)})
    reading = card_reading(card, settings)
    chips = load_split(read_splits(root), settings.split, root, card.classes, reading, card.val_fraction)
    predictor = ChipPredictor(card, [model.backend(len(chips.labels) * reading.side**2) for model in models], settings)
    publish_evaluation(score_chips(predictor, chips), card, settings)
