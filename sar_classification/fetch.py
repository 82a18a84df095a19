"""Unpack the MAVOC data of NTIRE 2021, which needs a login."""

from collections.abc import Sequence
from pathlib import Path

from common.config import parse
from common.data.download import Archive, SetupSettings, set_up
from common.errors import command

MAVOC = Archive("https://competitions.codalab.org/competitions/28123", "", needs_login=True)


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(SetupSettings, argv)
    set_up([MAVOC], settings.archive, settings.out or Path("data/mavoc"))


if __name__ == "__main__":
    main()
