"""Fetch LandCover.ai, which is licensed CC BY-NC-SA 4.0."""

from collections.abc import Sequence
from pathlib import Path

from common.config import parse
from common.data.download import Archive, SetupSettings, set_up
from common.errors import command

LANDCOVER_AI = Archive(
    "https://landcover.ai.linuxpolska.com/download/landcover.ai.v1.zip",
    "landcover.ai.v1.zip",
    "3268c89070e8734b4e91d531c0617e03",
)


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(SetupSettings, argv)
    set_up([LANDCOVER_AI], settings.archive, settings.out or Path("data/landcoverai"))


if __name__ == "__main__":
    main()
