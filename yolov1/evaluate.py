"""Score a YOLOv1 model on labelled images."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.settings.running import EvaluateLabelsSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluateLabelsSettings, argv)
    from common.scoring.box_files import evaluate_box_files

    evaluate_box_files(settings, "yolov1")


if __name__ == "__main__":
    main()
