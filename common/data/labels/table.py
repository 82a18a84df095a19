"""Boxes or points in CSV files, a row an object, in pixels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from common.data.faults import checking
from common.data.headers import read_grid
from common.data.labels.dataset import BoxDataset, Builder, LabelSource, copy_images, names_of, refuse_missing_images
from common.data.splits import split_named, split_of
from common.data.tables import CLASS_COLUMNS, FILE_COLUMNS, Row, read_cells, read_rows
from common.errors import UserError
from common.files import write_csv

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SIZED = ("xmin", "ymin", "box_width", "box_height")
_MEANINGS: dict[str, Sequence[str]] = {
    "file": FILE_COLUMNS,
    "class": (*CLASS_COLUMNS, "species", "type"),
    "xmin": ("xmin", "x_min", "x1", "left", "bbox_x", "xtl"),
    "ymin": ("ymin", "y_min", "y1", "top", "bbox_y", "ytl"),
    "xmax": ("xmax", "x_max", "x2", "right", "xbr"),
    "ymax": ("ymax", "y_max", "y2", "bottom", "ybr"),
    "box_width": ("bbox_width", "bbox_w", "box_width", "w"),
    "box_height": ("bbox_height", "bbox_h", "box_height", "h"),
    "width": ("image_width", "width"),
    "height": ("image_height", "height"),
    **{name: (name,) for name in ("x", "y", "split", "difficult")},
}


def read(source: LabelSource) -> BoxDataset | None:
    tables = {
        path: rows for path in source.files(".csv") if (rows := _rows(path, source.settings.class_field)) is not None
    }
    if not tables:
        return None
    if any(rows and "class" not in rows[0][1] for rows in tables.values()):
        print('Rows without a class column are of the class "object"; --class-field names the column.')
    builder = Builder(source.root, "csv")
    for table, rows in tables.items():
        by_image: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            by_image[row[1].get("file", table.stem)].append(row)
        paths = {name: source.images.find(name, table) for name in by_image or [table.stem]}
        if len(source.images.paths) == 1 and not any("file" in cells for _, cells in rows):
            paths = {table.stem: source.images.paths[0]}
        refuse_missing_images(table, [name or "(no name)" for name, path in paths.items() if rows and not path])
        for name, path in paths.items():
            if path:
                with checking(table, "bad label file"):
                    _add_image(builder, source, table, path, by_image[name])
    return builder.dataset()


def _rows(path: Path, class_field: str | None) -> list[Row] | None:
    meanings = _MEANINGS | ({"class": [class_field]} if class_field else {})
    rows = read_rows(path, meanings, lambda found: {"xmin", "ymin"} <= found or {"x", "y"} <= found)
    if rows and class_field and "class" not in rows[0][1]:
        raise UserError(f'{path} has no column "{class_field}". Check --class-field.')
    if rows is None and (cells := read_cells(path)) and len(cells[0][1]) == 6 and "." in cells[0][1][0]:
        # RetinaNet's form has no header.
        return [
            (number, dict(zip(("file", *_CORNERS, "class"), row + [""] * 6, strict=False))) for number, row in cells
        ]
    return rows


def _add_image(builder: Builder, source: LabelSource, table: Path, path: Path, rows: list[Row]) -> None:
    first = rows[0][1] if rows else {}
    # A row without any position is an image without objects.
    objects = [row for row in rows if any(row[1].get(column) for column in (*_CORNERS, "x", "y"))]

    def numbers(*columns: str) -> np.ndarray:
        values = []
        for number, cells in objects:
            try:
                values.append([float(cells[column].replace(",", ".")) for column in columns])
            except ValueError:
                raise UserError(f"{table}, row {number} needs numbers for {', '.join(columns)}. Mend it.") from None
        return np.array(values).reshape(-1, len(columns))

    size, has_sides = (0, 0), {"box_width", "box_height"} <= first.keys()
    if not objects or set(_CORNERS) <= first.keys() or ("xmin" in first and has_sides):
        boxes = numbers(*_CORNERS) if "xmax" in first else numbers(*_SIZED)
        boxes[:, 2:] += 0 if "xmax" in first else boxes[:, :2]
        if objects and first.get("width") and first.get("height"):
            width, height = numbers("width", "height")[0].astype(int).tolist()
            size = (0, 0) if np.allclose((width, height), boxes[0, 2:] - boxes[0, :2], atol=1.5) else (width, height)
    elif "xmin" in first and {"width", "height"} <= first.keys():
        boxes = numbers("xmin", "ymin", "width", "height")
        boxes[:, 2:] += boxes[:, :2]
    elif "xmin" in first or has_sides or "width" in first:
        raise UserError(f"{table} does not say where its boxes begin and end. Name the columns xmin, ymin, xmax, ymax.")
    else:
        boxes = _around(numbers("x", "y"), source, table, path)
    if len(boxes) and 0 < boxes.max() <= 1.01:
        raise UserError(f"{table} gives the boxes of {path.name} as fractions. Multiply them by the image's size.")
    for number, _ in (row for row in objects if row[1].get("class") == ""):
        raise UserError(f"{table}, row {number} has no class. Fill it in, or remove the row.")
    # Our own tables put a quote before what a spreadsheet would run.
    names = [cells.get("class", "object") for _, cells in objects]
    names = [name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name for name in names]
    name = path.relative_to(source.images.folder).as_posix()
    split = split_named(first.get("split", "")) or split_named(table.stem) or split_of(name)
    crowd = [cells.get("difficult", "").lower() in ("1", "true") for _, cells in objects]
    builder.add(table, split, path, name, size, boxes, names, crowd)


def _around(points: np.ndarray, source: LabelSource, table: Path, image: Path) -> np.ndarray:
    grid = read_grid(image)
    size, metres = source.settings.point_size, source.settings.pixel_size or grid.pixel_size
    if size is None:
        raise UserError(f"{table} holds points. Say how many metres across the objects are, as in --point-size 5.")
    if metres is None:
        raise UserError(f"{image} has no georeference to measure --point-size by. Give --pixel-size; 1 counts pixels.")
    points = points + 0.5  # Tables count pixels, and a point is in the middle of its own.
    extent = grid.width, grid.height
    if ((points < -2) | (points > np.add(extent, 2))).any():
        raise UserError(f"{table} has points outside {image.name}. Give them in pixels, or as a vector layer.")
    return np.hstack([points - size / metres / 2, points + size / metres / 2]).clip(0, extent * 2)


def write(dataset: BoxDataset, folder: Path) -> None:
    for split, images in dataset.splits.items():
        copy_images(names_of(images), folder / split)
        rows: list[list[object]] = []
        for image in images:
            head = [f"./{image.name}" if image.name.startswith(tuple("=+-@")) else image.name, *image.size]
            objects = zip(image.labels, image.boxes.round(6).tolist(), image.crowd, strict=True)
            rows += [[*head, dataset.classes[label].name, *box, int(crowd)] for label, box, crowd in objects] or [head]
        write_csv(
            folder / split / "_annotations.csv", ("filename", "width", "height", "class", *_CORNERS, "difficult"), rows
        )
