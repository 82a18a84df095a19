"""Score a land-cover model on labelled masks."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.masks.settings import EvaluateMasksSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluateMasksSettings, argv)
    from common.data.splits import find_data
    from common.inference.loading import open_models
    from common.masks.evaluate import evaluate_masks
    from segmentation.data import evaluation_coding, read_splits

    models = open_models(settings.checkpoint, settings, "segmentation")
    card, root = models[0].card, find_data(settings.data, "segmentation")
    splits = read_splits(root, settings.as_in_training(card.labelling))
    evaluate_masks(settings, models, root, splits, evaluation_coding(splits, card))


if __name__ == "__main__":
    main()
