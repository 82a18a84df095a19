"""Writing boxes as COCO results, CSV or GIS layers, with counts and overlays."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import shapely

from common import team
from common.boxes import Detections, areas, centres, to_xywh
from common.card import Category
from common.data.labels.dataset import image_id
from common.display.draw import draw_boxes, save_picture, with_legend
from common.display.table import format_table
from common.errors import UserError, some
from common.files import read_json, write_csv, write_text
from common.inference.boxes import SCORING_FLOOR, BoxPredictor, score_floors
from common.inference.loading import open_models
from common.inference.predictor import Progress
from common.inference.survey import Input, survey
from common.inference.thumbnail import Thumbnail
from common.inference.vectors import VECTOR_SUFFIXES, check_vector_target, vector_file
from common.settings.running import PredictBoxesSettings

Results = Sequence[tuple[Input, Detections]]


def predict_boxes(settings: PredictBoxesSettings, task: str) -> Results:
    team.join()
    models = open_models(settings.checkpoint, settings, task)
    card = models[0].card
    plan = survey(
        settings,
        card,
        (".json", ".csv", *VECTOR_SUFFIXES),
        lambda grid: f".{settings.format or ('gpkg' if grid.georeferenced else 'csv')}",
    )
    for item in plan.inputs:
        check_vector_target(item.result, item.grid, item.path)
    ids = _image_ids(plan.inputs, settings.image_ids)
    # COCO results are for scoring, where faint boxes only add to the average precision.
    for_scoring = plan.inputs[0].result.suffix.lower() == ".json"
    confidence = SCORING_FLOOR if for_scoring and settings.conf is None else settings.conf
    predictor = BoxPredictor(card, [model.backend(plan.work) for model in models], settings, confidence, settings.iou)
    shown_floors = score_floors(card, settings.conf)

    def predict(progress: Progress) -> Iterator[Detections]:
        stream = predictor.stream([item.path for item in plan.mine], plan.inputs[0].overlay is not None, progress)
        for item, (job, found) in zip(plan.mine, stream, strict=True):
            if plan.to_folder:
                write_boxes(item.result, [(item, found)], card.classes, ids)
            if item.overlay and job.thumbnail:
                save_picture(item.overlay, box_overlay(job.thumbnail, shown(found), card.classes))
            yield found

    def shown(found: Detections) -> Detections:
        return found[found.scores >= shown_floors[found.labels]]

    with plan.progress_bar() as bar:
        results = list(zip(plan.inputs, team.gather(predict(bar.update)), strict=True))
    if not team.leads():
        return results
    counts = np.array([np.bincount(shown(found).labels, minlength=len(card.classes)) for _, found in results])
    if not plan.to_folder:
        write_boxes(settings.out, results, card.classes, ids)
    if plan.to_folder or settings.out.suffix.lower() in VECTOR_SUFFIXES:
        rows = ([item.name.as_posix(), *row] for item, row in zip(plan.inputs, counts.tolist(), strict=True))
        write_csv(plan.summary("counts"), ["image", *card.names], rows)
    print(
        format_table({name: {"objects": count} for name, count in zip(card.names, counts.sum(0).tolist(), strict=True)})
    )
    print(f"Wrote {sum(len(found) for _, found in results):,} boxes of {len(results):,} image(s) to {settings.out}")
    return results


def box_overlay(thumbnail: Thumbnail, found: Detections, classes: Sequence[Category]) -> np.ndarray:
    picture = draw_boxes(thumbnail.pixels, found.boxes * thumbnail.scale, found.labels, classes, found.scores)
    return with_legend(picture, [classes[label] for label in np.unique(found.labels)])


def write_boxes(path: Path, results: Results, classes: Sequence[Category], ids: dict[Path, int | str]) -> None:
    if path.suffix.lower() == ".json":
        rows = [
            {"image_id": ids[item.path], "category_id": classes[label].id, "bbox": box, "score": score}
            for item, found in results
            for label, box, score in zip(
                found.labels, to_xywh(found.boxes).round(3).tolist(), found.scores.round(6).tolist(), strict=True
            )
        ]
        write_text(path, json.dumps(rows))
    elif path.suffix.lower() == ".csv":
        _write_table(path, results, classes)
    else:
        with vector_file(path, classes) as file:
            for item, found in results:
                fields = {
                    "score": found.scores.round(4),
                    "area_m2": _ground_areas(item, found),
                    "image": np.full(len(found), item.name.as_posix(), object),
                }
                file.add("detections", item.grid, shapely.box(*found.boxes.T), found.labels, fields)


def _ground_areas(item: Input, found: Detections) -> np.ndarray:
    square_metres: np.ndarray = areas(found.boxes) * item.grid.pixel_areas(centres(found.boxes))
    return square_metres.round(4)


def _write_table(path: Path, results: Results, classes: Sequence[Category]) -> None:
    header = ["image", "class_id", "class_name", "score", "xmin", "ymin", "xmax", "ymax"]
    mapped = any(item.grid.georeferenced for item, _ in results)
    rows = []
    for item, found in results:
        numbers = [found.scores.round(4), found.boxes.round(2)]
        if item.grid.georeferenced:
            numbers += [item.grid.to_map(centres(found.boxes)).round(9), _ground_areas(item, found)]
        blanks = [""] * 3 * (mapped and not item.grid.georeferenced)
        for label, values in zip(found.labels, np.column_stack(numbers).tolist(), strict=True):
            rows.append([item.name.as_posix(), classes[label].id, classes[label].name, *values, *blanks])
    write_csv(path, header + ["map_x", "map_y", "area_m2"] * mapped, rows)


def _image_ids(inputs: Sequence[Input], source: Path | None) -> dict[Path, int | str]:
    """Ids from a COCO-style list of images. Without one, an image is known by its name."""
    if source is None:
        return {item.path: item.name.as_posix() for item in inputs}
    document = read_json(source)
    try:
        entries = document["images"] if isinstance(document, dict) else document
        by_path = {PureWindowsPath(entry["file_name"]).as_posix(): image_id(entry["id"]) for entry in entries}
    except (KeyError, TypeError) as error:
        raise UserError(f'{source} must hold a list of "images", each with an "id" and a "file_name".') from error
    names = Counter(Path(name).name for name in by_path)
    by_name = {Path(name).name: id for name, id in by_path.items() if names[Path(name).name] == 1}
    ids = {item.path: by_path.get(item.name.as_posix(), by_name.get(item.name.name)) for item in inputs}
    if unknown := [path.name for path, id in ids.items() if id is None]:
        raise UserError(f"{source} has no id for {some(unknown, 3)}. Give the file that lists these images.")
    return {path: id for path, id in ids.items() if id is not None}
