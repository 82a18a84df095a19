"""Find objects with a YOLOv1 model."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.settings.running import PredictBoxesSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(PredictBoxesSettings, argv)
    from common.inference.box_outputs import predict_boxes

    predict_boxes(settings, "yolov1")


if __name__ == "__main__":
    main()
