"""Train YOLOv1."""

import time
from collections.abc import Sequence

from common.errors import command
from common.settings.training import parse_training
from yolov1.config import TrainConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    config = parse_training(TrainConfig, argv, default="configs/voc.yaml")
    from common.training.loop import fit
    from yolov1.task import YoloTask

    fit(YoloTask, config, started)


if __name__ == "__main__":
    main()
