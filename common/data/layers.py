"""Vector layers, as QGIS and other GIS tools save them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from common.errors import UserError, first_line
from common.files import find_files, is_clutter, read_text
from common.settings.data import LabelSettings

_SUFFIXES = (".gpkg", ".geojson", ".shp", ".json")
_BEGINNINGS = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}


@dataclass
class Layer:
    path: Path
    name: str
    crs: str | None
    shapes: np.ndarray
    fields: dict[str, np.ndarray]

    @property
    def is_result(self) -> bool:
        """Our prediction wrote it."""
        return {"class_id", "class_name"} <= self.fields.keys() and bool({"score", "length_m"} & self.fields.keys())


def find_layers(root: Path, settings: LabelSettings) -> list[Path]:
    """The vector files that --labels names, or else those in the data's folder, or beside its one raster."""
    sources = settings.labels or ([root] if root.is_dir() or is_vector(root) else [])
    files = [path for source in sources for path in (find_files(source, _SUFFIXES) if source.is_dir() else [source])]
    beside = [] if sources else [path for path in root.parent.iterdir() if path.stem == root.stem]
    return [path for path in (*files, *beside) if not is_clutter(path.name) and is_vector(path)]


def is_vector(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in _SUFFIXES
    with path.open("rb") as file:
        return b'"FeatureCollection"' in file.read(4096)


def check_layer_path(path: Path) -> None:
    """pyogrio takes every path for an address, and would open another file."""
    from pyogrio.util import vsi_path

    if vsi_path(path) != str(path):
        raise UserError(f'GIS layers cannot have "!" or ";" in their path, as {path} does. Rename it, or its folder.')


def read_layers(path: Path) -> Iterator[Layer]:
    import pyogrio

    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    check_layer_path(path)
    # GDAL goes by content, and would follow a file of another kind to wherever it points.
    with path.open("rb") as file:
        if not file.read(16).startswith(_BEGINNINGS.get(path.suffix.lower(), b"")):
            raise UserError(f"{path} is damaged or is not a vector file. Save it again.")
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{path} is not a GeoPackage, GeoJSON or shapefile. Save it as one.")
    if path.suffix.lower().endswith("json") and re.search(
        r'"crs"\s*:\s*\{.{0,300}?"type"\s*:\s*"(link|url)', read_text(path), re.IGNORECASE | re.DOTALL
    ):
        raise UserError(f"{path} links to its CRS on the web. Save it again with an EPSG code.")
    source = f"GeoJSON:{path}" if path.suffix.lower().endswith("json") else str(path)
    try:
        names = [name for name, kind in pyogrio.list_layers(source) if kind]
        for name in names:
            facts, _, wkb, values = pyogrio.raw.read(source, layer=name, force_2d=True)
            shapes = shapely.from_wkb(wkb, on_invalid="fix")
            fields = dict(zip(facts["fields"].tolist(), values, strict=True))
            yield Layer(path, name if len(names) > 1 else path.stem, facts["crs"], shapes, fields)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged or is not a vector file ({first_line(error)}). Save it again.") from error
