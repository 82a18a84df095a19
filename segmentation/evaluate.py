"""Score a land-cover model on labelled masks."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.masks.settings import EvaluateMasksSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluateMasksSettings, argv)
    from common.data.splits import find_data, scored_split
    from common.inference.loading import open_models
    from common.masks.coding import Coding
    from common.masks.evaluate import evaluate_masks
    from segmentation.data import read_splits

    models = open_models(settings.checkpoint, settings, "segmentation")
    card, root = models[0].card, find_data(settings.data, "segmentation")
    samples = scored_split(read_splits(root), settings.split, root, card.val_fraction)
    evaluate_masks(settings, models, root, samples, Coding.model_validate(card.mask_coding))


if __name__ == "__main__":
    main()
