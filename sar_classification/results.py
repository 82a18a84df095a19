"""Classifying files into the challenge's results.csv."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from common import team
from common.display.table import format_table
from common.errors import UserError
from common.files import write_csv
from common.inference.loading import open_models
from common.inference.survey import find_inputs
from common.threads import prefetch
from sar_classification.config import PredictChipsSettings
from sar_classification.predictor import BATCH, ChipPredictor, card_reading


def predict_chips(settings: PredictChipsSettings) -> None:
    team.join()
    out = settings.out / "results.csv" if settings.out.is_dir() or not settings.out.suffix else settings.out
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out cannot be a {out.suffix} file. Use a .csv file, or a folder.")
    models = open_models(settings.checkpoint, settings, "sar_classification")
    card, paths = models[0].card, find_inputs(settings.input, out)
    work = len(paths) * card_reading(card, settings).side ** 2
    predictor = ChipPredictor(card, [model.backend(work) for model in models], settings)
    starts = team.mine(range(0, len(paths), BATCH))
    batches = (np.stack([predictor.read(path) for path in paths[start : start + BATCH]])[..., None] for start in starts)
    with closing(prefetch(batches)) as read:
        probabilities = np.concatenate(
            team.gather(tqdm(predictor.stream(read), "predicting", len(starts), leave=False))
        )
    if not team.leads():
        return
    names = [path.relative_to(settings.input).as_posix() if settings.input.is_dir() else path.name for path in paths]
    predicted, rows = probabilities.argmax(1), []
    for id, name, label, shares in zip(image_ids(names), names, predicted, probabilities.tolist(), strict=True):
        details = [name, card.names[label], *(round(share, 6) for share in shares)]
        rows.append([id, card.classes[label].id, *details * settings.details])
    write_csv(out, ["image_id", "class_id", *["file", "class_name", *card.names] * settings.details], rows)
    counts = np.bincount(predicted, minlength=len(card.names)).tolist()
    print(format_table({name: {"chips": count} for name, count in zip(card.names, counts, strict=True)}))
    print(f"Wrote {len(rows):,} chips to {out}")


def image_ids(names: list[str]) -> list[int] | list[str]:
    """The number in each name, as the challenge has it, if that tells them apart; else the names."""
    numbers = [int(found[-1]) for name in names if (found := re.findall(r"\d+", Path(name).stem))]
    return numbers if len(set(numbers)) == len(names) else names
