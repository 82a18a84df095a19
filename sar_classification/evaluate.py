"""Score a classifier on labelled SAR chips."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from common.settings.running import EvaluateSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(EvaluateSettings, argv)
    from sar_classification.scoring import evaluate_chips

    evaluate_chips(settings)


if __name__ == "__main__":
    main()
