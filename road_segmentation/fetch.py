"""Unpack EPFL's road data, which needs a login, or fetch cities of CITY-OSM."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from common.config import parse
from common.data.download import Archive, SetupSettings, set_up
from common.errors import command

EPFL = Archive("https://www.aicrowd.com/challenges/epfl-ml-road-segmentation/dataset_files", "", needs_login=True)


class RoadSetup(SetupSettings):
    """Unpack EPFL's training.zip and test_set_images.zip, or fetch cities of CITY-OSM as extra training data."""

    city: list[Literal["berlin", "chicago", "paris", "potsdam", "zurich"]] = []
    """Fetch these cities into data/city_osm instead: berlin, chicago, paris, potsdam, zurich."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(RoadSetup, argv)
    for city in settings.city:
        archive = Archive(f"https://zenodo.org/record/1154821/files/{city}.zip", f"{city}.zip")
        set_up([archive], settings.archive, (settings.out or Path("data/city_osm")) / city)
    if not settings.city:
        set_up([EPFL], settings.archive, settings.out or Path("data/roads"))


if __name__ == "__main__":
    main()
