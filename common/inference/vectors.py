"""Writing shapes given in pixels as a styled GeoPackage in the source's CRS, or as RFC 7946 GeoJSON."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import shapely

from common.card import Category
from common.data.layers import check_layer_path
from common.errors import UserError
from common.files import atomic, write_text, written_by_gdal
from common.geo import Grid, reproject

VECTOR_SUFFIXES = (".gpkg", ".geojson")
# A layer's geometry, and the opacity of its fill in QGIS.
_LAYERS = {"detections": ("Polygon", 0), "classes": ("Polygon", 150), "centre_lines": ("LineString", 255)}


def check_vector_target(path: Path, grid: Grid, source: object) -> None:
    """Refuse, before the work is done, what could not be written or would destroy the user's own layers."""
    if path.suffix.lower() in VECTOR_SUFFIXES:
        check_layer_path(path.absolute())
    if Path(f"{path}-wal").exists():  # SQLite would apply the old file's log to the new one.
        raise UserError(f"{path} is open in another program, such as QGIS. Close it there, or choose another --out.")
    if path.suffix.lower() == ".geojson" and not grid.on_earth:
        raise UserError(f"{source} has no georeference, and GeoJSON holds only longitude and latitude. Write a .gpkg.")
    if path.suffix.lower() == ".gpkg" and path.exists() and path.stat().st_size:
        import pyogrio

        try:
            foreign = {name for name, _ in pyogrio.list_layers(path)} - {*_LAYERS, "layer_styles"}
        except pyogrio.errors.DataSourceError:
            foreign = {"unreadable"}
        if foreign:
            raise UserError(
                f"{path} holds other layers ({', '.join(sorted(foreign))}), which would be lost. Choose another --out."
            )


class VectorFile:
    """Takes features a batch at a time. A layer is in the CRS of its first batch."""

    def __init__(self, path: Path, classes: Sequence[Category]) -> None:
        self._path, self._classes = path, classes
        self.layers: dict[str, Grid] = {}

    def add(
        self, layer: str, grid: Grid, shapes: np.ndarray, labels: np.ndarray, fields: Mapping[str, np.ndarray]
    ) -> None:
        import pyogrio.raw

        first = self.layers.get(layer, grid)
        # QGIS lays an image without a georeference below the x axis.
        shapes = shapely.transform(shapes, (lambda xy: xy * (1, -1)) if grid.transform.is_identity else grid.to_map)
        if grid.georeferenced != first.georeferenced:
            raise UserError(
                "Only some inputs have a georeference, so they cannot share a layer. Give a folder as --out."
            )
        if grid.crs and first.crs and grid.crs != first.crs:
            if not (grid.on_earth and first.on_earth):
                raise UserError(
                    "The inputs are on different local grids, so they cannot share a layer. Give a folder as --out."
                )
            shapes = reproject(shapes, grid.crs.to_wkt(), first.crs.to_wkt())
        columns = {
            "class_id": np.array([category.id for category in self._classes], np.int64)[labels],
            "class_name": np.array([category.name for category in self._classes], object)[labels],
            **fields,
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                self._path,
                shapely.to_wkb(shapes),
                list(columns.values()),
                list(columns),
                layer=layer,
                driver="GPKG",
                geometry_type=_LAYERS[layer][0],
                crs=first.crs.to_wkt() if first.crs and first.georeferenced else None,
                append=layer in self.layers,
                dataset_options={"VERSION": "1.2"},  # Older QGIS warns about later versions.
            )
        self.layers[layer] = first


@contextmanager
def vector_file(path: Path, classes: Sequence[Category]) -> Iterator[VectorFile]:
    """GeoJSON holds one layer, so each further one gets a file of its own beside it."""
    with atomic(path) as scratch, written_by_gdal(scratch, path):
        staged = scratch.with_suffix(".gpkg") if path.suffix.lower() == ".geojson" else scratch
        file = VectorFile(staged, classes)  # Appending to GeoJSON would rewrite it each time.
        yield file
        first, *further = file.layers
        if staged != scratch:
            _to_geojson(staged, scratch, first)
            _write_style_beside(path, first, classes)
            for layer in further:
                with (
                    atomic(sibling := path.with_name(f"{path.stem}_{layer}{path.suffix}")) as other,
                    written_by_gdal(other, sibling),
                ):
                    _to_geojson(staged, other, layer)
                _write_style_beside(sibling, layer, classes)
        elif further or not _write_style_beside(path, first, classes):  # A .qml would apply to every layer.
            _embed_styles(staged, list(file.layers), classes)


def _write_style_beside(path: Path, layer: str, classes: Sequence[Category]) -> bool:
    """False if the name is taken by a style of the user's, such as that of the input raster."""
    style = path.with_suffix(".qml")
    if style.exists() and b'generator="Overflight"' not in style.read_bytes():
        return False
    write_text(style, _style(layer, *classes))
    return True


def _embed_styles(path: Path, layers: list[str], classes: Sequence[Category]) -> None:
    import pyogrio.raw

    texts = {
        **dict.fromkeys(("f_table_catalog", "f_table_schema", "styleSLD", "description"), [""] * len(layers)),
        **dict.fromkeys(("f_table_name", "styleName"), layers),
        "f_geometry_column": ["geom"] * len(layers),
        "styleQML": [_style(layer, *classes) for layer in layers],
    }
    columns = [*(np.array(column, object) for column in texts.values()), np.ones(len(layers), bool)]
    pyogrio.raw.write(path, None, columns, [*texts, "useAsDefault"], layer="layer_styles")


def _to_geojson(source: Path, target: Path, name: str) -> None:
    import pyogrio.raw

    meta, _, shapes, columns = pyogrio.raw.read(source, layer=name)
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}  # The default, a centimetre, is coarse for drones.
    pyogrio.raw.write(
        target, shapes, columns, meta["fields"], layer=name, driver="GeoJSON",
        geometry_type=meta["geometry_type"], crs=meta["crs"], layer_options=options,
    )  # fmt: skip


@cache
def _style(name: str, *classes: Category) -> str:
    geometry, opacity = _LAYERS[name]
    root = Element("qgis", version="3.22", styleCategories="Symbology", generator="Overflight")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class_id")
    listed, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for number, category in enumerate(classes):
        SubElement(listed, "category", value=str(category.id), label=category.name, symbol=str(number), render="true")
        rgb = ",".join(map(str, category.rgb))
        if geometry == "Polygon":
            kind, style = "fill", {"color": f"{rgb},{opacity}", "outline_color": f"{rgb},255", "outline_width": "0.4"}
        else:
            kind, style = "line", {"line_color": f"{rgb},{opacity}", "line_width": "0.8"}
        symbol = SubElement(symbols, "symbol", name=str(number), type=kind, alpha="1")
        options = SubElement(SubElement(symbol, "layer", {"class": f"Simple{kind.title()}"}), "Option", type="Map")
        for key, value in style.items():
            SubElement(options, "Option", name=key, type="QString", value=value)
    return tostring(root, encoding="unicode")
