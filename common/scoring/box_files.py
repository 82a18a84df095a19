"""What a box task's `evaluate.py` does."""

from tqdm import tqdm

from common.data.labels.decode import decode_images, relabel
from common.data.labels.formats import read_boxes
from common.data.provenance import prediction_reading
from common.data.splits import find_data, is_generated, merge_val, scored_split
from common.display.report import publish_evaluation
from common.inference.boxes import SCORING_FLOOR, BoxPredictor
from common.inference.loading import open_models
from common.scoring.box_report import evaluate_boxes
from common.scoring.voc import add_voc_scores
from common.settings import EvaluateSettings


def evaluate_box_files(settings: EvaluateSettings, task: str) -> None:
    models = open_models(settings.checkpoint, settings, task)
    card = models[0].card
    root = find_data(settings.data, task)
    dataset = read_boxes(root)
    splits = merge_val(dataset.splits) if card.merged_val else dataset.splits
    images = scored_split(splits, settings.split, root, card.val_fraction)
    images, classes = relabel(dataset, images, card.classes)
    store = decode_images(images, prediction_reading(card, settings))
    work = store.pixel_count * (8 if settings.tta else 1)
    predictor = BoxPredictor(card, [model.backend(work) for model in models], settings, SCORING_FLOOR)
    stream = tqdm(predictor.stream(store.images()), "scoring", len(store), leave=False, unit=" images")
    found = [boxes for _, boxes in stream]
    evaluation = evaluate_boxes(images, found, classes, store)
    if dataset.format == "voc" or task == "yolov1":
        add_voc_scores(evaluation, images, found)
    card = card.model_copy(update={"generated_data": is_generated(root)})
    publish_evaluation(evaluation, card, settings)
