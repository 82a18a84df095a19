"""Train an object detector."""

import time
from collections.abc import Sequence

from common.errors import command
from common.settings.training import parse_training
from detection.config import TrainConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    config = parse_training(TrainConfig, argv, default="configs/cadot.yaml")
    from common.training.loop import fit
    from detection.task import DetectionTask

    fit(DetectionTask, config, started)


if __name__ == "__main__":
    main()
