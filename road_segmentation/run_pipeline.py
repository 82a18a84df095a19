"""From data to the AIcrowd submission in one command."""

import time
from collections.abc import Sequence
from functools import partial

from common.errors import UserError, command
from common.settings.training import parse_training
from road_segmentation.config import PipelineConfig, PredictRoadsSettings, TrainConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    config = parse_training(PipelineConfig, argv, default="configs/roads.yaml")
    from common import team
    from common.data.splits import find_data
    from common.files import find_files
    from common.inference.mask_outputs import predict_masks
    from common.training.loop import fit
    from road_segmentation.patches import write_submission
    from road_segmentation.task import make_task

    team.join()
    config.out = team.from_leader(lambda: config.out)
    assert config.out is not None
    if config.sweep or config.variants:
        raise UserError("The pipeline makes one submission. Run the sweep with train.py.")
    test_set = config.test_set or find_data(config.data, "road_segmentation") / "test_set_images"
    if not find_files(test_set):
        raise UserError(f"There are no test images in {test_set}. Give their folder as --test-set.")
    fit(make_task, TrainConfig(**config.model_dump(include=set(TrainConfig.model_fields))), started)
    masks = config.output_masks or config.out / "masks"
    options = config.model_dump(include={"device", "tta"})
    settings = PredictRoadsSettings(checkpoint=[config.out / "best.pt"], input=test_set, out=masks, **options)
    predict_masks(settings, "road_segmentation")
    team.from_leader(partial(write_submission, masks, config.output_file or config.out / "submission.csv"))


if __name__ == "__main__":
    main()
