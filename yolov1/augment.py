"""Write augmented copies of a data set, or preview them."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from yolov1.config import AugmentConfig


@command
def main(argv: Sequence[str] | None = None) -> None:
    config = parse(AugmentConfig, argv, default="configs/voc.yaml")
    from yolov1.offline import augment_offline

    augment_offline(config)


if __name__ == "__main__":
    main()
