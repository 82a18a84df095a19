"""Fetch Pascal VOC 2007 and 2012."""

from collections.abc import Sequence
from pathlib import Path

from common.config import parse
from common.data.download import Archive, SetupSettings, set_up
from common.errors import command

VOC = [
    Archive(f"https://thor.robots.ox.ac.uk/pascal/VOC/{year}/{name}", name, md5)
    for year, name, md5 in (
        ("voc2007", "VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        ("voc2007", "VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
        ("voc2012", "VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),
    )
]


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(SetupSettings, argv)
    set_up(VOC, settings.archive, settings.out or Path("data/voc"))


if __name__ == "__main__":
    main()
