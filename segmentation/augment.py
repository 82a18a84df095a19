"""Write augmented copies of a land-cover data set, or preview them."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from segmentation.config import AugmentConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    config = parse(AugmentConfig, argv, default="configs/landcover.yaml")
    from common.masks.offline import augment_offline
    from segmentation.data import load_data

    augment_offline(load_data(config), config, config)


if __name__ == "__main__":
    main()
