"""Writing masks as class rasters and polygons, with confidence, areas and overlays."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio.io import DatasetReader

from common import team
from common.card import NO_CLASS, Category
from common.display.draw import draw_mask, save_picture, with_legend
from common.display.table import Table, format_table
from common.errors import UserError
from common.files import write_csv, written_by_gdal
from common.geo import Grid
from common.inference.loading import open_models
from common.inference.masks import MaskBlock, MaskPredictor
from common.inference.predictor import Progress
from common.inference.rasters import create_draft, finish_raster, raster_values
from common.inference.survey import Input, survey
from common.inference.thumbnail import Thumbnail
from common.inference.vectors import VECTOR_SUFFIXES, VectorFile, check_vector_target, vector_file
from common.masks.settings import PredictMasksSettings

# A task's own layers, from the class raster and the confidence raster.
MoreLayers = Callable[[VectorFile, Grid, DatasetReader, DatasetReader], None]


def predict_masks(settings: PredictMasksSettings, task: str, more_layers: MoreLayers | None = None) -> None:
    team.join()
    models = open_models(settings.checkpoint, settings, task)
    card = models[0].card
    plan = survey(
        settings,
        card,
        (".tif", ".tiff", ".png", *VECTOR_SUFFIXES),
        lambda grid: f".{settings.format or ('tif' if grid.georeferenced else 'png')}",
    )
    if len(plan.inputs) > 1 and not plan.to_folder:
        raise UserError(
            f"{settings.input} holds {len(plan.inputs)} images, and each gets a result. Give a folder as --out."
        )
    for item in plan.inputs:
        if target := _vector_target(item, settings.polygons):
            check_vector_target(target, item.grid, item.path)
    plan.refuse_overwriting([_confidence_target(item) for item in plan.inputs if settings.confidence])
    predictor = MaskPredictor(card, [model.backend(plan.work) for model in models], settings)

    def predict(progress: Progress) -> Iterator[np.ndarray]:
        stream = predictor.stream([item.path for item in plan.mine], plan.inputs[0].overlay is not None, progress)
        for item, (job, finished) in zip(plan.mine, stream, strict=True):
            small = Thumbnail(item.grid) if item.overlay else None
            yield write_mask(item, finished, card.classes, small, settings.polygons, settings.confidence, more_layers)
            if item.overlay and job.thumbnail and small:
                picture = draw_mask(job.thumbnail.pixels, small.pixels, card.classes)
                save_picture(item.overlay, with_legend(picture, card.classes))

    with plan.progress_bar() as bar:
        totals = team.gather(predict(bar.update))
    if not team.leads():
        return
    if plan.to_folder or settings.areas:
        rows = [
            [item.name.as_posix(), category.id, name, *row.values()]
            for item, total in zip(plan.inputs, totals, strict=True)
            for category, (name, row) in zip(card.classes, area_table(total, card.names).items(), strict=True)
        ]
        write_csv(plan.summary("areas"), ["image", "class_id", "class_name", "pixels", "share", "area_m2"], rows)
    print(format_table(area_table(np.sum(totals, 0), card.names)))
    print(f"Wrote {len(plan.inputs):,} map(s) to {settings.out}")


def area_table(totals: np.ndarray, names: Sequence[str]) -> Table:
    return {
        name: {
            "pixels": int(pixels),
            "share": round(pixels / max(totals[0].sum(), 1), 6),
            "area_m2": None if np.isnan(area) else round(area, 2),
        }
        for name, (pixels, area) in zip(names, totals.T.tolist(), strict=True)
    }


def write_mask(
    item: Input,
    finished: Iterator[MaskBlock],
    classes: Sequence[Category],
    thumbnail: Thumbnail | None,
    polygons: bool = False,
    keep_confidence: bool = False,
    more_layers: MoreLayers | None = None,
) -> np.ndarray:
    """Write one scene's results, and return the pixels and the square metres of each class as two rows."""
    values, totals = raster_values(classes), np.zeros((2, len(classes)))
    vectors = _vector_target(item, polygons)
    item.result.parent.mkdir(parents=True, exist_ok=True)
    # Beside the result, since a system's temporary folder may be memory.
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=item.result.parent) as scratch:
        labels_path, confidence_path = Path(scratch, "classes.part"), Path(scratch, "confidence.part")
        with ExitStack() as stack:
            needed = keep_confidence or vectors
            for draft in (labels_path, confidence_path) if needed else (labels_path,):
                stack.enter_context(written_by_gdal(draft, item.result))
            labels = stack.enter_context(create_draft(labels_path, item.grid, classes))
            confidence = stack.enter_context(create_draft(confidence_path, item.grid)) if needed else None
            for block in finished:
                left, top, right, bottom = block.rect
                labels.write(cv2.LUT(block.labels, values), 1, window=((top, bottom), (left, right)))
                if confidence:
                    confidence.write(block.confidence(), 1, window=((top, bottom), (left, right)))
                if thumbnail:
                    thumbnail.paste(block.labels, block.rect)
                pixels = np.bincount(block.labels.ravel(), minlength=NO_CLASS)[: len(classes)]
                totals += pixels * np.array([[1], item.grid.pixel_areas([(left + right) / 2, (top + bottom) / 2])])
        if vectors:
            with (
                rasterio.open(labels_path) as drawn,
                rasterio.open(confidence_path) as sure,
                vector_file(vectors, classes) as file,
            ):
                _add_polygons(file, item.grid, drawn, sure, classes)
                if more_layers:
                    more_layers(file, item.grid, drawn, sure)
        if keep_confidence:
            finish_raster(confidence_path, _confidence_target(item))
        if vectors != item.result:
            finish_raster(labels_path, item.result)
    return totals


def _vector_target(item: Input, polygons: bool) -> Path | None:
    if item.result.suffix.lower() in VECTOR_SUFFIXES:
        return item.result
    return item.result.with_suffix(".gpkg") if polygons else None


def _confidence_target(item: Input) -> Path:
    return item.result.with_name(f"{item.result.stem}_confidence.tif")


def _add_polygons(
    file: VectorFile, grid: Grid, drawn: DatasetReader, confidence: DatasetReader, classes: Sequence[Category]
) -> None:
    from common.inference.polygons import trace_regions

    values = raster_values(classes)[: len(classes)]
    wanted, labels = np.zeros(256, bool), np.zeros(256, np.int64)
    wanted[values], labels[values] = [not category.is_background for category in classes], range(len(classes))
    for regions in trace_regions(drawn, confidence, wanted):
        centres = shapely.get_coordinates(shapely.centroid(regions.shapes))
        fields = {
            "score": (regions.confidence_sums / regions.pixels / 100).round(4),
            "area_m2": (regions.pixels * grid.pixel_areas(centres)).round(4),
        }
        file.add("classes", grid, regions.shapes, labels[regions.values], fields)
