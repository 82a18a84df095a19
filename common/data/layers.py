"""Vector layers, as QGIS and other GIS tools save them, laid over rasters."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from common.data.decode import Area
from common.data.faults import fault
from common.data.ground import grid_of
from common.data.labels.dataset import class_name
from common.data.splits import split_named, split_of
from common.errors import UserError, first_line, some, suggestion
from common.files import find_files, is_clutter, read_text
from common.geo import Grid, reproject
from common.settings import LabelSettings

_SUFFIXES = (".gpkg", ".geojson", ".shp", ".json")
_BEGINNINGS = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_AREA_NAME = re.compile(r"(^|[\W_])labell?ed[\W_]?areas?$|^aoi$", re.IGNORECASE)
_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "classe", "klasse", "class_id")
_MOST_GUESSED_CLASSES = 50


@dataclass
class Layer:
    path: Path
    name: str
    crs: str | None
    shapes: np.ndarray
    fields: dict[str, np.ndarray]


class LabelledRaster(NamedTuple):
    path: Path
    name: str
    grid: Grid
    area: Area
    shapes: np.ndarray
    """Polygons in its pixels. Lines and points are given their size, and come last."""
    classes: np.ndarray
    """Each shape's class name."""


def find_layers(root: Path, settings: LabelSettings) -> list[Path]:
    """The vector files that --labels names, or else those in the data's folder, or beside its one raster."""
    sources = settings.labels or ([root] if root.is_dir() or _is_vector(root) else [])
    files = [path for source in sources for path in (find_files(source, _SUFFIXES) if source.is_dir() else [source])]
    beside = [] if sources else [path for path in root.parent.iterdir() if path.stem == root.stem]
    return [path for path in (*files, *beside) if not is_clutter(path.name) and _is_vector(path)]


def _is_vector(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in _SUFFIXES
    with path.open("rb") as file:
        return b'"FeatureCollection"' in file.read(4096)


def read_layers(path: Path) -> Iterator[Layer]:
    import pyogrio

    if not path.is_file():
        raise UserError(f"There is no file {path}.")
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


class _Shapes:
    """The single parts of some layers' features, found by place in any CRS."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._by_crs: dict[str, tuple[np.ndarray, np.ndarray, shapely.STRtree]] = {}
        self.used = np.zeros(sum(len(layer.shapes) for layer in layers), bool)

    def on(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The parts that touch a raster, in its pixels, and the position of each one's feature."""
        assert grid.crs is not None
        crs = grid.crs.to_wkt()
        if crs not in self._by_crs:
            shapes = np.concatenate([reproject(layer.shapes, layer.crs or crs, crs) for layer in self._layers])
            shapes[~np.isfinite(shapely.bounds(shapes)).all(1)] = None
            mended = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
            parts, outer = shapely.get_parts(mended, return_index=True)
            parts, inner = shapely.get_parts(parts, return_index=True)
            self._by_crs[crs] = parts, outer[inner], shapely.STRtree(parts)
        parts, features, tree = self._by_crs[crs]
        footprint = shapely.transform(shapely.box(0, 0, grid.width, grid.height), grid.to_map)
        near = np.sort(tree.query(footprint, "intersects"))
        self.used[features[near]] = True
        return shapely.transform(parts[near], grid.to_pixels), features[near]


def label_rasters(
    root: Path, files: Sequence[Path], settings: LabelSettings, one_class: str | None = None
) -> dict[str, list[LabelledRaster]]:
    """The rasters of `root` by split, with the features that lie on each."""
    folder = root if root.is_dir() else root.parent
    rasters = find_files(folder) if root.is_dir() or _is_vector(root) else [root]
    layers = [layer for path in files for layer in read_layers(path)]
    named = [layer for layer in layers if _AREA_NAME.search(layer.name) and len(layers) > 1]
    bounds = _area_layers(settings.labelled_area) if settings.labelled_area else named
    taken = {(layer.path.resolve(), layer.name) for layer in (*bounds, *named)}
    layers = _chosen([layer for layer in layers if (layer.path.resolve(), layer.name) not in taken], settings.layers)
    if not layers or not rasters:
        raise UserError(
            f"{root} needs rasters and a layer of labels. Give the one as --data and the other as --labels."
        )
    classes = np.concatenate(
        [np.full(len(layer.shapes), one_class, object) for layer in layers]
        if one_class
        else _classes(layers, rasters, settings.class_field)
    )
    features, areas = _Shapes(layers), _Shapes(bounds)
    splits: dict[str, list[LabelledRaster]] = {}
    unlabelled = []
    for path in rasters:
        grid = grid_of(path)
        if not grid.georeferenced:
            unlabelled.append(path)
            continue
        shapes, numbers = features.on(grid)
        area = _area(areas.on(grid)[0], grid) if bounds else None
        if area.is_empty if area is not None else not len(shapes):
            unlabelled.append(path)
            continue
        order = np.lexsort((-shapely.area(shapes), -shapely.get_dimensions(shapes)))
        name = path.relative_to(folder).as_posix()
        sized = _sized(shapes[order], grid, settings, layers[0].path)
        splits.setdefault(split_of(name), []).append(
            LabelledRaster(path, name, grid, area, sized, classes[numbers[order]])
        )
    if not splits or not features.used.any():
        raise _nothing_shared(rasters[0], bounds if bounds and not areas.used.any() else layers)
    if unlabelled:
        print(f"Left out {len(unlabelled):,} raster(s) that no label lies on: {some(unlabelled, 3)}.")
    if not features.used.all():
        print(f"Left out {(~features.used).sum():,} of {len(features.used):,} features, which lie on no raster.")
    return splits


def _area_layers(path: Path) -> list[Layer]:
    layers = list(read_layers(path))
    return [layer for layer in layers if _AREA_NAME.search(layer.name)] or layers


def labelled_areas(path: Path) -> Callable[[Path], shapely.Geometry]:
    """For labels that are not layers themselves: a way from an image to its labelled part."""
    areas = _Shapes(_area_layers(path))

    def on(image: Path) -> shapely.Geometry:
        if not (grid := grid_of(image)).georeferenced:
            raise UserError(f"{image} has no georeference, so {path} cannot be laid over it. Georeference it.")
        return _area(areas.on(grid)[0], grid)

    return on


def _chosen(layers: list[Layer], names: Sequence[str]) -> list[Layer]:
    known = [layer.name for layer in layers]
    for name in (name for name in names if name not in known):
        raise UserError(f'There is no layer "{name}". The labels have: {some(known, 10)}.')
    return [layer for layer in layers if len(layer.shapes) and (not names or layer.name in names)]


def _area(parts: np.ndarray, grid: Grid) -> shapely.Geometry:
    if (shapely.get_dimensions(parts) < 2).any():
        raise UserError("The labelled area must be polygons, and it has points or lines. Draw it as polygons.")
    area = shapely.union_all(parts) & shapely.box(0, 0, grid.width, grid.height)
    return shapely.Polygon() if area.buffer(-1).is_empty else area


def _nothing_shared(raster: Path, layers: Sequence[Layer]) -> UserError:
    grid, layer = grid_of(raster), layers[0]
    if not grid.georeferenced:
        return UserError(f"{raster} has no georeference, so {layer.path} cannot be laid over it. Georeference it.")
    where = "has no CRS" if layer.crs is None else f"is in {layer.crs[:40]}"
    x, y = np.nanmean(shapely.bounds(layer.shapes)[:, :2], 0) if len(layer.shapes) else (np.nan, np.nan)
    return UserError(
        f"Nothing in {layer.path} lies on {raster}. The layer {where}, near {x:.6g}, {y:.6g}, and the raster begins at "
        f"{grid.transform.c:.6g}, {grid.transform.f:.6g}. Check that they show one place, and that each CRS is right."
    )


def _classes(layers: Sequence[Layer], rasters: Sequence[Path], given: str | None) -> list[np.ndarray]:
    if given and not any(_named_field(layer, [given]) for layer in layers):
        fields = list(layers[0].fields)
        hint = suggestion(given, fields) or f" It has: {some(fields, 10) or 'none'}."
        raise UserError(f'{layers[0].path} has no field "{given}".{hint}')
    classes, sources = [], {}
    for layer in layers:
        field = _named_field(layer, [given] if given else _CLASS_FIELDS)
        field = field or (_only_candidate(layer) if len(layers) == 1 else None)
        if field is None:
            name = _class_of_layer(layer.name, rasters if len(layers) > 1 else [])
            classes.append(np.full(len(layer.shapes), name, object))
            sources["the layers' names"] = True
            continue
        names = np.array([_text(value) for value in layer.fields[field].tolist()], object)
        if (blank := (names == "") & ~shapely.is_missing(layer.shapes)).any():
            fault(
                layer.path,
                "no class",
                f'{layer.path} has {blank.sum():,} feature(s) with nothing in "{field}", first number '
                f"{blank.argmax() + 1}. Give each its class, or name another field with --class-field.",
            )
        classes.append(np.where(names == "", "(no class)", names))
        sources[f'the field "{field}"'] = True
    if not given:
        print(f"Classes come from {' and '.join(sources)}; --class-field names another field.")
    return classes


def _named_field(layer: Layer, names: Sequence[str]) -> str | None:
    fields = {field.lower(): field for field in layer.fields}
    # A shapefile cuts its fields' names to ten letters.
    endings = (name.lower()[: 10 if layer.path.suffix.lower() == ".shp" else None] for name in names)
    return next((fields[name] for name in endings if name in fields), None)


def _only_candidate(layer: Layer) -> str | None:
    """The field of text that sorts the features into a few kinds, if there is one."""
    candidates = []
    for field, values in layer.fields.items():
        kinds = set(map(_text, values.tolist())) if values.dtype == object else {""}
        if "" not in kinds and 1 < len(kinds) <= min(_MOST_GUESSED_CLASSES, len(values) - 1):
            candidates.append(field)
    if len(candidates) > 1:
        raise UserError(f"Any of {some(candidates)} in {layer.path} could be the class. Name it with --class-field.")
    return next(iter(candidates), None)


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else class_name(value)


def _class_of_layer(name: str, rasters: Sequence[Path]) -> str:
    """`trees_train` and `tile_7_trees` are layers of one class."""
    own = max((path.stem for path in rasters if name.startswith(path.stem)), key=len, default="")
    words = [word for word in re.split(r"[_-]", name.removeprefix(own)) if word and not word.isdecimal()]
    return class_name("_".join(word for word in words if not split_named(word))) or "object"


def _sized(shapes: np.ndarray, grid: Grid, settings: LabelSettings, source: Path) -> np.ndarray:
    """Lines widened and points made squares, in true metres whatever the CRS."""
    dimensions = shapely.get_dimensions(shapes)
    if (dimensions == 2).all():
        return shapes
    metres = np.eye(2) * settings.pixel_size if settings.pixel_size else grid.metres_a_pixel()
    if (lines := dimensions == 1).any():
        if settings.line_width is None:
            raise UserError(f"{source} holds lines. Say how many metres wide they are, as in --line-width 6.")
        widened = shapely.buffer(shapely.transform(shapes[lines], lambda xy: xy @ metres), settings.line_width / 2, 4)
        shapes[lines] = shapely.transform(widened, lambda xy: xy @ np.linalg.inv(metres))
    if (points := dimensions == 0).any():
        if settings.point_size is None:
            raise UserError(f"{source} holds points. Say how many metres across the objects are, as in --point-size 5.")
        centres, half = shapely.get_coordinates(shapes[points]), settings.point_size / 2 / np.hypot(*metres.T)
        shapes[points] = shapely.box(*(centres - half).T, *(centres + half).T)
    return shapes
