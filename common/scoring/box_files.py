"""What a box task's `evaluate.py` does."""

from tqdm import tqdm

from common import team
from common.data.labels.decode import as_stored, box_census, check_boxes, decode_images, relabel, whole_images
from common.data.labels.formats import read_boxes
from common.data.partition import scored_split
from common.data.reading import prediction_reading
from common.data.splits import find_data, is_generated, merge_val
from common.display.report import publish_evaluation
from common.inference.boxes import SCORING_FLOOR, BoxPredictor
from common.inference.loading import open_models
from common.scoring.box_report import evaluate_boxes
from common.scoring.voc import add_voc_scores
from common.settings.running import EvaluateLabelsSettings


def evaluate_box_files(settings: EvaluateLabelsSettings, task: str) -> None:
    team.join()
    models = open_models(settings.checkpoint, settings, task)
    card = models[0].card
    root = find_data(settings.data, task)
    dataset = read_boxes(root, settings := settings.as_in_training(card.labelling))
    splits = merge_val(dataset.splits) if card.merged_val else dataset.splits
    splits = whole_images(splits) if card.input_size else splits
    images = scored_split(splits, settings.split, box_census, root, card.val_fraction, models[0].path)
    check_boxes(images, settings.clip_boxes)
    images, classes = relabel(dataset, images, card.classes)
    store = decode_images(images, prediction_reading(card, settings))
    images = as_stored(images, store)
    work = store.pixel_count * (8 if settings.tta else 1)
    predictor = BoxPredictor(card, [model.backend(work) for model in models], settings, SCORING_FLOOR)
    stream = tqdm(predictor.stream(store.images(card.channels)), "scoring", len(store), leave=False, unit=" images")
    found = team.gather(boxes for _, boxes in stream)
    evaluation = evaluate_boxes(images, found, classes, store)
    if dataset.format == "voc" or task == "yolov1":
        add_voc_scores(evaluation, images, found)
    card = card.model_copy(update={"generated_data": is_generated(root)})
    publish_evaluation(evaluation, card, settings)
