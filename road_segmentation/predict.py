"""Map the roads of images and whole scenes."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from road_segmentation.config import PredictRoadsSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(PredictRoadsSettings, argv)
    from common.inference.mask_outputs import predict_masks
    from road_segmentation.centre_lines import add_centre_lines

    predict_masks(settings, "road_segmentation", add_centre_lines)


if __name__ == "__main__":
    main()
