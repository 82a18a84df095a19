"""Laying vector layers over rasters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from common.data.decode import Area
from common.data.headers import read_grid, read_headers
from common.data.layer_classes import feature_classes
from common.data.layers import Layer, is_vector, read_layers
from common.data.splits import T, split_named, split_of
from common.errors import UserError, some
from common.files import find_files
from common.geo import Grid, reproject
from common.settings.data import LabelSettings

_AREA_NAME = re.compile(r"(^|[\W_])labell?ed[\W_]?areas?$|^aoi$", re.IGNORECASE)
# A longer outline is cut to each raster's surroundings, or every tile would hold all of it.
_MOST_CORNERS = 256


class LabelledRaster(NamedTuple):
    path: Path
    name: str
    grid: Grid
    area: Area
    shapes: np.ndarray
    """Polygons in its pixels. Lines and points are given their size, and come last."""
    classes: np.ndarray
    """Each shape's class name."""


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
        corners = grid.to_map(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (grid.width, grid.height))
        near = np.sort(tree.query(shapely.Polygon(corners), "intersects"))
        self.used[features[near]] = True
        shapes, margin = parts[near], np.ptp(corners, 0) / 2
        long = shapely.get_num_coordinates(shapes) > _MOST_CORNERS
        if long.any():
            surroundings = shapely.box(*(corners.min(0) - margin), *(corners.max(0) + margin))
            shapes[long] = shapely.intersection(shapes[long], surroundings)
        return shapely.transform(shapes, grid.to_pixels), features[near]


def label_rasters(
    root: Path, files: Sequence[Path], settings: LabelSettings, one_class: str | None = None
) -> dict[str, list[LabelledRaster]]:
    """The rasters of `root` by split, with the features that lie on each."""
    folder = root if root.is_dir() else root.parent
    grids = _imagery(find_files(folder)) if root.is_dir() or is_vector(root) else {root: read_grid(root)}
    layers, bounds = _labels_and_area(files, settings, named=[root, *settings.labels])
    if not layers or not grids:
        raise UserError(
            f"{root} needs rasters and a layer of labels. Give the one as --data and the other as --labels."
        )
    classes = feature_classes(layers, list(grids), settings.class_field, one_class)
    own_split = np.repeat([split_named(layer.name) or "" for layer in layers], [len(layer.shapes) for layer in layers])
    features, areas = _Shapes(layers), _Shapes(bounds)
    splits: dict[str, list[LabelledRaster]] = {}
    unlabelled = []
    for path, grid in grids.items():
        shapes, numbers = features.on(grid) if grid.georeferenced else (np.empty(0, object), np.empty(0, int))
        area = _area(areas.on(grid)[0], grid) if bounds and grid.georeferenced else None
        owned = _belong(shapes, grid)
        if area.is_empty if area is not None else not owned.any():
            unlabelled.append(path)
            continue
        name, of_layers = path.relative_to(folder).as_posix(), sorted(set(own_split[numbers[owned]]) - {""})
        if len(of_layers) > 1:
            raise UserError(
                f"Layers named for {' and '.join(of_layers)} both lie on {path}. Choose one with --layers, and give "
                "the ground that it covers as --labelled-area."
            )
        shapes, names = _in_order(shapes, classes[numbers])
        raster = LabelledRaster(path, name, grid, area, _sized(shapes, grid, settings, layers[0].path), names)
        splits.setdefault(split_of(name, *of_layers), []).append(raster)
    if not splits or not features.used.any():
        raise _nothing_shared(next(iter(grids)), bounds if bounds and not areas.used.any() else layers)
    print(f"Labels: {some(dict.fromkeys(layer.path.name for layer in layers))}.")
    if unlabelled:
        print(f"Left out {len(unlabelled):,} raster(s) that no label lies on: {some(unlabelled, 3)}.")
    if not features.used.all():
        print(
            f"Left out {(~features.used).sum():,} of {len(features.used):,} features, on no raster or without a shape."
        )
    return splits


def _imagery(paths: Sequence[Path]) -> dict[Path, Grid]:
    """Without the maps that we made of it, and without a height model or the like beside colour images."""
    headers = {path: own for path, own in zip(paths, read_headers(paths), strict=True) if own and not own.is_result}
    in_colour = any(header.bands >= 3 and header.grid.georeferenced for header in headers.values())
    if single := [path for path, header in headers.items() if in_colour and header.bands == 1]:
        print(f"Left out {len(single):,} raster(s) of one band, since the others are in colour: {some(single, 3)}.")
    return {path: header.grid for path, header in headers.items() if header.bands > 1 or not in_colour}


def _labels_and_area(
    files: Sequence[Path], settings: LabelSettings, named: Sequence[Path]
) -> tuple[list[Layer], list[Layer]]:
    """Our own results count as labels only in the files that the user has named."""
    layers = [layer for path in files for layer in read_layers(path) if path in named or not layer.is_result]
    like_areas = [layer for layer in layers if _AREA_NAME.search(layer.name) and len(layers) > 1]
    bounds = _area_layers(settings.labelled_area) if settings.labelled_area else like_areas
    taken = {(layer.path.resolve(), layer.name) for layer in (*bounds, *like_areas)}
    return _chosen([own for own in layers if (own.path.resolve(), own.name) not in taken], settings.layers), bounds


def _belong(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    """Which shapes were drawn on this raster, and do not just reach into it from a neighbour."""
    within = shapely.intersection(shapes, shapely.box(0, 0, grid.width, grid.height))
    polygons = shapely.area(within) >= np.minimum(shapely.area(shapes) / 2, grid.width * grid.height / 10)
    others = shapely.length(within) >= np.minimum(shapely.length(shapes), min(grid.width, grid.height)) / 2
    return np.where(shapely.get_dimensions(shapes) == 2, polygons, others)


def _in_order(shapes: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Large polygons first and points last, and once each, though several layers may hold one."""
    keys = zip(
        classes, map(tuple, np.c_[shapely.bounds(shapes), shapely.length(shapes)].round(1).tolist()), strict=True
    )
    kept = np.array([index for (name, _), index in {key: at for at, key in enumerate(keys)}.items() if name], int)
    order = kept[np.lexsort((-shapely.area(shapes[kept]), -shapely.get_dimensions(shapes[kept])))]
    return shapes[order], classes[order]


def _area_layers(path: Path) -> list[Layer]:
    layers = list(read_layers(path))
    return [layer for layer in layers if _AREA_NAME.search(layer.name)] or layers


def within_area(splits: dict[str, list[T]], path: Path | None) -> dict[str, list[T]]:
    """For labels that are not layers themselves: the images that the labelled area touches, each with its part."""
    if path is None:
        return splits
    areas = _Shapes(_area_layers(path))

    def cut(item: Any) -> Any:
        if not (grid := read_grid(item.path)).georeferenced:
            raise UserError(f"{item.path} has no georeference, so {path} cannot be laid over it. Georeference it.")
        return replace(item, area=_area(areas.on(grid)[0], grid))

    return {split: [item for item in map(cut, own) if not item.area.is_empty] for split, own in splits.items()}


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
    grid, layer = read_grid(raster), layers[0]
    if not grid.georeferenced:
        return UserError(f"{raster} has no georeference, so {layer.path} cannot be laid over it. Georeference it.")
    where = "has no CRS" if layer.crs is None else f"is in {layer.crs[:40]}"
    x, y = np.nanmean(shapely.bounds(layer.shapes)[:, :2], 0) if len(layer.shapes) else (np.nan, np.nan)
    return UserError(
        f"Nothing in {layer.path} lies on {raster}. The layer {where}, near {x:.6g}, {y:.6g}, and the raster begins at "
        f"{grid.transform.c:.6g}, {grid.transform.f:.6g}. Check that they show one place, and that each CRS is right."
    )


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
