"""Turn road masks into the AIcrowd CSV."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from road_segmentation.config import SubmissionSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(SubmissionSettings, argv)
    from road_segmentation.patches import write_submission

    write_submission(settings.input_masks, settings.output_file)


if __name__ == "__main__":
    main()
