"""Score a road model on labelled masks."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.masks.settings import EvaluateMasksSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluateMasksSettings, argv)
    from common.data.splits import find_data, scored_split
    from common.inference.loading import open_models
    from common.masks.evaluate import evaluate_masks
    from common.masks.samples import find_samples
    from road_segmentation.data import road_coding
    from road_segmentation.patches import PatchF1

    models = open_models(settings.checkpoint, settings, "road_segmentation")
    root, fraction = find_data(settings.data, "road_segmentation"), models[0].card.val_fraction
    samples = scored_split(find_samples(root), settings.split, root, fraction)
    coding = road_coding([sample.mask for sample in samples])
    evaluate_masks(settings, models, root, samples, coding, PatchF1(samples, coding))


if __name__ == "__main__":
    main()
