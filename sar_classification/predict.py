"""Classify SAR chips."""

from collections.abc import Sequence

from common.config import parse
from common.errors import command
from sar_classification.config import PredictChipsSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(PredictChipsSettings, argv)
    from sar_classification.results import predict_chips

    predict_chips(settings)


if __name__ == "__main__":
    main()
