"""Score a road model on labelled masks."""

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
    from road_segmentation.data import read_labels
    from road_segmentation.patches import PatchF1

    models = open_models(settings.checkpoint, settings, "road_segmentation")
    root = find_data(settings.data, "road_segmentation")
    splits, _, coding = read_labels(root, settings.as_in_training(models[0].card.labelling))
    evaluate_masks(settings, models, root, splits, coding, PatchF1)


if __name__ == "__main__":
    main()
