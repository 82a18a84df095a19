"""Map the land cover of images and whole scenes."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.masks.settings import PredictMasksSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(PredictMasksSettings, argv)
    from common.inference.mask_outputs import predict_masks

    predict_masks(settings, "segmentation")


if __name__ == "__main__":
    main()
