"""The browser page: upload an image, see what a model finds in it, and download the result."""

import functools
import html
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common.boxes import areas
from common.card import NO_CLASS, Category
from common.data.imagery import open_raster
from common.display.draw import draw_boxes, draw_mask, palette, with_legend
from common.display.table import Table, format_cell
from common.errors import UserError, require
from common.files import write_csv
from common.inference.box_outputs import write_boxes
from common.inference.boxes import BoxPredictor, score_floors
from common.inference.loading import open_models
from common.inference.mask_outputs import area_table, write_mask
from common.inference.masks import MaskBlock, MaskPredictor
from common.inference.predictor import open_scene
from common.inference.predictors import AnyPredictor, Classifier, make_predictor
from common.inference.survey import Input
from common.inference.thumbnail import Thumbnail
from common.settings.running import DemoSettings

# By content, not by name: formats such as VRT would read other files of this machine.
_UPLOADS = {"GTiff": (".tif", ".tiff"), "PNG": (".png",), "JPEG": (".jpg", ".jpeg"), "JP2OpenJPEG": (".jp2",)}
_MOST_PIXELS = 200_000_000


class Shown(NamedTuple):
    image: np.ndarray
    overlay: np.ndarray
    class_map: np.ndarray
    table: Table
    download: Path


def analyse(predictor: AnyPredictor, path: Path, floor: float, folder: Path) -> Shown:
    """What the page shows for an upload, without what scores below `floor`."""
    with open_raster(path) as raster:
        if raster.driver not in (*_UPLOADS, "MEM"):  # A photo that EXIF turns is held in memory.
            raise UserError(f"{path} is not a GeoTIFF, PNG, JPEG or JPEG 2000 file.")
        if raster.width * raster.height > _MOST_PIXELS:
            raise UserError(f"{path} has more than {_MOST_PIXELS:,} pixels. Map it with predict.py.")
    if not isinstance(predictor, BoxPredictor | MaskPredictor):
        return _chip(predictor, path, floor, folder / f"{path.stem}.csv")
    with open_scene(path, predictor.card, predictor.options) as scene:
        mapped = scene.grid.georeferenced
    if isinstance(predictor, BoxPredictor):
        item = Input(path, Path(path.name), scene.grid, folder / f"{path.stem}.{'gpkg' if mapped else 'csv'}", None)
        return _boxes(predictor, item, floor)
    item = Input(path, Path(path.name), scene.grid, folder / f"{path.stem}_classes.{'tif' if mapped else 'png'}", None)
    return _mask(predictor, item, floor)


def _boxes(predictor: BoxPredictor, item: Input, floor: float) -> Shown:
    classes = predictor.card.classes
    at_floor = BoxPredictor(predictor.card, predictor.backends, predictor.options, max(floor, 0.01))
    [(job, found)] = at_floor.stream([item.path], thumbnails=True)
    assert job.thumbnail is not None
    write_boxes(item.result, [(item, found)], classes, {})
    pixels, boxes = job.thumbnail.pixels, found.boxes * job.thumbnail.scale
    class_map = np.full_like(pixels, 245)
    for index in np.argsort(-areas(boxes)):
        left, top, right, bottom = boxes[index].round().astype(int)
        class_map[top:bottom, left:right] = classes[found.labels[index]].rgb
    counts = np.bincount(found.labels, minlength=len(classes)).tolist()
    table: Table = {category.name: {"objects": count} for category, count in zip(classes, counts, strict=True)}
    return Shown(pixels, draw_boxes(pixels, boxes, found.labels, classes, found.scores), class_map, table, item.result)


def _mask(predictor: MaskPredictor, item: Input, floor: float) -> Shown:
    def sure(blocks: Iterator[MaskBlock]) -> Iterator[MaskBlock]:
        for block in blocks:
            block.labels[block.confidence() < 100 * floor] = NO_CLASS
            yield block

    classes, small = predictor.card.classes, Thumbnail(item.grid)
    [(job, totals)] = [
        (job, write_mask(item, sure(blocks), classes, small)) for job, blocks in predictor.stream([item.path], True)
    ]
    assert job.thumbnail is not None
    colours = palette(classes)
    colours[NO_CLASS] = 245
    overlay = draw_mask(job.thumbnail.pixels, small.pixels, classes)
    return Shown(
        job.thumbnail.pixels, overlay, colours[small.pixels], area_table(totals, predictor.card.names), item.result
    )


def _chip(predictor: Classifier, path: Path, floor: float, result: Path) -> Shown:
    classes, probabilities = predictor.card.classes, predictor.predict(path).tolist()
    rows = [
        (category.id, category.name, round(share, 6)) for category, share in zip(classes, probabilities, strict=True)
    ]
    write_csv(result, ("class_id", "class_name", "probability"), rows)
    pixels = predictor.read(path).repeat(4, 0).repeat(4, 1)[..., None].repeat(3, 2)
    named = [classes[int(np.argmax(probabilities))]] if max(probabilities) >= floor else []
    class_map = np.full_like(pixels, named[0].rgb if named else 245)
    table: Table = {name: {"probability": share} for _, name, share in rows}
    return Shown(pixels, with_legend(pixels, named), class_map, table, result)


def legend(classes: Sequence[Category], table: Table) -> str:
    rows = [["", *next(iter(table.values()), {})]] if table else []
    for category in classes:
        swatch = f'<span style="display:inline-block;width:1em;height:1em;background:{category.colour}"></span>'
        rows.append(
            [f"{swatch} {html.escape(category.name)}", *map(format_cell, table.get(category.name, {}).values())]
        )
    return "<table>" + "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows) + "</table>"


def serve(settings: DemoSettings) -> None:
    gradio = require("gradio", "demo")
    choices = {str(path): open_models([path], settings) for path in settings.checkpoint}
    if len(choices) > 1:
        with suppress(UserError):  # Models of different tasks or classes are offered one by one.
            choices = {"ensemble of all": open_models(settings.checkpoint, settings)} | choices
    predictor = functools.cache(lambda name: make_predictor(choices[name], settings))

    def default_floor(name: str) -> float:
        card = choices[name][0].card
        return round(float(score_floors(card, None).min()), 2) if card.finds_boxes else 0.0

    with tempfile.TemporaryDirectory() as results:

        def show(name: str, upload: str | None, floor: float) -> list[Any]:
            classes = choices[name][0].card.classes
            if not upload:
                return [None, None, None, legend(classes, {}), None]
            try:
                shown = analyse(predictor(name), Path(upload), floor, Path(tempfile.mkdtemp(dir=results)))
            except UserError as error:
                message = html.escape(str(error).replace(upload, Path(upload).name))
                return [None, None, None, f'<p role="alert" style="color:#c0261c">{message}</p>', None]
            return [shown.image, shown.overlay, shown.class_map, legend(classes, shown.table), str(shown.download)]

        first = next(iter(choices))
        with gradio.Blocks(title="Overflight", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
            gradio.Markdown("# Overflight")
            with gradio.Row():
                suffixes = [suffix for group in _UPLOADS.values() for suffix in group]
                upload = gradio.File(
                    label=f"Image or GeoTIFF, up to {settings.max_upload_mb} MB", file_types=suffixes, height=190
                )
                with gradio.Column():
                    model = gradio.Dropdown(list(choices), value=first, label="Model")
                    floor = gradio.Slider(0, 1, default_floor(first), step=0.01, label="Lowest score")
            with gradio.Row():
                pictures = [
                    gradio.Image(label=label, format="png", interactive=False, buttons=["download", "fullscreen"])
                    for label in ("Input", "Overlay", "Class map")
                ]
            with gradio.Row():
                summary = gradio.HTML(legend(choices[first][0].card.classes, {}), elem_id="summary")
                download = gradio.File(label="Result", interactive=False, elem_id="result")
            inputs, outputs = [model, upload, floor], [*pictures, summary, download]
            gradio.on([upload.change, floor.change], show, inputs, outputs, trigger_mode="always_last")
            model.input(default_floor, model, floor).then(show, inputs, outputs)
        page.launch(
            server_name="127.0.0.1",
            server_port=settings.port,
            share=False,
            ssr_mode=False,
            max_file_size=f"{settings.max_upload_mb}mb",
            theme=gradio.themes.Base(
                font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ),  # No fonts from the web.
            footer_links=[],
        )
