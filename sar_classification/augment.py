"""Write augmented copies of a data set, or preview them."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from sar_classification.config import AugmentConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    config = parse(AugmentConfig, argv, default="configs/sar.yaml")
    from sar_classification.offline import augment_offline

    augment_offline(config)


if __name__ == "__main__":
    main()
