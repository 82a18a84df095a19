"""Write a data set with more copies of its rare classes, or preview them."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from detection.config import AugmentConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    config = parse(AugmentConfig, argv, default="configs/cadot.yaml")
    from detection.offline import augment_offline

    augment_offline(config)


if __name__ == "__main__":
    main()
