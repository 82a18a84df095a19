"""Fetch CADOT."""

from collections.abc import Sequence
from pathlib import Path

from common.config import parse
from common.data.download import Archive, SetupSettings, set_up
from common.errors import command

CADOT = Archive(
    "https://www-l2ti.univ-paris13.fr/iriser/dashboard/pages/download_CADOT_Dataset.php", "CADOT_Dataset.zip"
)


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(SetupSettings, argv)
    set_up([CADOT], settings.archive, settings.out or Path("data/cadot"))


if __name__ == "__main__":
    main()
