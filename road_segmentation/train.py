"""Train a road model."""

import time
from collections.abc import Sequence

from common.errors import command
from common.settings.training import parse_training
from road_segmentation.config import TrainConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    config = parse_training(TrainConfig, argv, default="configs/roads.yaml")
    from common.training.loop import fit
    from road_segmentation.task import make_task

    fit(make_task, config, started)


if __name__ == "__main__":
    main()
