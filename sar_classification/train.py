"""Train a classifier of SAR chips."""

import time
from collections.abc import Sequence

from common.errors import command
from common.settings.training import parse_training
from sar_classification.config import TrainConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    config = parse_training(TrainConfig, argv, default="configs/sar.yaml")
    from common.training.loop import fit
    from sar_classification.task import ChipTask

    fit(ChipTask, config, started)


if __name__ == "__main__":
    main()
