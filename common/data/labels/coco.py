"""COCO labels: a JSON file beside each split's images, as Roboflow exports them, or under `annotations/`."""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from common.boxes import from_xywh, to_xywh
from common.data.faults import checking, fault
from common.data.headers import image_size
from common.data.imagery import listed_files
from common.data.labels.dataset import (
    BoxDataset,
    LabelledImage,
    LabelSource,
    categories,
    class_name,
    copy_images,
    image_id,
    names_of,
    refuse_bad_boxes,
    refuse_missing_images,
)
from common.data.splits import split_named
from common.errors import UserError, first_line
from common.files import is_clutter, read_json, subfolders, write_text


def read(labels: LabelSource) -> BoxDataset | None:
    documents = {path: found for place in labels.places for path, found in _find_documents(place).items()}
    if not documents:
        return None
    root = labels.root
    ids: dict[str, int] = {}
    parents: set[str] = set()
    used: set[str] = set()
    source = root
    try:
        # Classes are matched by name, because splits that were exported apart may number them differently.
        for source, (_, document) in documents.items():  # noqa: B007
            boxed = {int(annotation["category_id"]) for annotation in document["annotations"]}
            for category in document["categories"]:
                name, id = class_name(category["name"]), int(category["id"])
                if name not in ids or (id in boxed and name not in used):
                    taken = {number for other, number in ids.items() if other != name}
                    ids[name] = max(taken) + 1 if id in taken else id
                parents.update({class_name(category.get("supercategory"))} - {name})
                used.update([name] if id in boxed else [])
        named = sorted((id, name) for name, id in ids.items())
        classes = categories(pair for pair in named if pair[1] not in parents - used)
        positions = {category.name: position for position, category in enumerate(classes)}
        splits: dict[str, list[LabelledImage]] = defaultdict(list)
        for source, (split, document) in documents.items():
            splits[split] += _read_images(source, document, positions, labels)
    except KeyError as error:
        raise UserError(f"{source} has an entry without {error}, which COCO labels need. Export it again.") from error
    except (TypeError, ValueError) as error:
        raise UserError(f"{source} has a value that is not valid COCO ({first_line(error)}). Mend it.") from error
    return BoxDataset(root, classes, dict(splits), "coco", categories(p for p in named if p[1] in parents - used))


def _find_documents(root: Path) -> dict[Path, tuple[str, Any]]:
    """Each label file with its split and content, the training split first."""
    folders = [root, *subfolders(root)] if root.is_dir() else []
    folders += [inner for folder in folders[1:] for inner in subfolders(folder) if inner.name.lower() == "annotations"]
    files = (
        [root] if root.is_file() else [path for folder in folders for path in sorted(folder.glob("*.[jJ][sS][oO][nN]"))]
    )
    documents = {}
    for path in files:
        if (
            path.suffix.lower() != ".json"
            or is_clutter(path.name)
            or path.name.startswith(("captions_", "person_keyp"))
        ):
            continue
        document = read_json(path)
        if isinstance(document, dict) and "annotations" in document:
            names = [path.stem] if path == root else path.relative_to(root).with_suffix("").parts
            documents[path] = next(filter(None, map(split_named, names)), "train"), document
    for split in ("train", "val", "test"):
        rivals = [path for path, (name, _) in documents.items() if name == split]
        for first, second in pairwise(rivals):
            names_in = [
                {image.get("file_name") for image in documents[p][1].get("images", [])} for p in (first, second)
            ]
            if first.parent == second.parent and names_in[0] & names_in[1]:
                raise UserError(f"{first} and {second} label the same images. Move one of them out of the data set.")
    return dict(sorted(documents.items(), key=lambda item: item[1][0] != "train"))


def _read_images(source: Path, document: Any, positions: dict[str, int], where: LabelSource) -> list[LabelledImage]:
    names = {int(category["id"]): class_name(category["name"]) for category in document["categories"]}
    entries = {image_id(image["id"]): image for image in document["images"]}
    if len(entries) != len(document["images"]):
        raise UserError(f"{source} gives one id to two images. Give each its own.")
    rows = {id: row for row, id in enumerate(entries)}
    # A data set may have a million boxes, so they are handled as columns.
    notes = document["annotations"]
    owners = np.array([rows.get(image_id(note["image_id"]), -1) for note in notes], np.int64)
    classes = {id: positions.get(name, -1) for id, name in names.items()}
    labels = np.array([classes.get(int(note["category_id"]), -1) for note in notes], np.int64)
    for index in np.flatnonzero((owners < 0) | (labels < 0)):
        key = "image_id" if owners[index] < 0 else "category_id"
        message = f"{source} has a box with {key} {notes[index][key]}, which it does not list. Add or remove it."
        fault(source, "orphan label", message)
        owners[index] = -1
    boxes = from_xywh(
        np.array([note.get("bbox") or _outline_box(note) for note in notes], float).reshape(len(notes), 4)
    )
    refuse_bad_boxes(source, boxes)
    crowd = np.array([int(note.get("iscrowd") or 0) for note in notes], bool)
    order = np.argsort(owners, kind="stable")
    boxes, labels, crowd = boxes[order], labels[order], crowd[order]
    starts = np.searchsorted(owners[order], np.arange(len(entries) + 1)).tolist()

    find = _image_finder(source, where)
    numbered = all(isinstance(id, int) for id in entries)
    images, missing = [], []
    for row, (id, entry) in enumerate(entries.items()):
        if (found := find(str(entry["file_name"]))) is None:
            missing.append(str(entry["file_name"]))
            continue
        size, own = (
            (int(float(entry.get("width") or 0)), int(float(entry.get("height") or 0))),
            slice(*starts[row : row + 2]),
        )
        with checking(found[0], "corrupt image"):
            size = size if all(size) else image_size(found[0])
            images.append(
                LabelledImage(*found, int(id) if numbered else row, size, boxes[own], labels[own], crowd[own])
            )
    refuse_missing_images(source, missing)
    return images


def _image_finder(source: Path, where: LabelSource) -> Callable[[str], tuple[Path, str] | None]:
    """From a file_name to the image and its name within the split."""
    folders = [] if where.settings.labels else _image_folders(source, where.root)
    listed = {folder: listed_files()(str(folder)) for folder in folders}

    def find(name: str) -> tuple[Path, str] | None:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        # A tool may record the path that the image had on its own machine, so shorter endings are tried too.
        for ending in (parts[start:] for start in range(len(parts)) if ".." not in parts[start:]):
            for folder in (folder for folder in folders if ending[0] in listed[folder]):
                path = folder.joinpath(*ending)
                if len(ending) == 1 or path.is_file():
                    return path, "/".join(ending)
        elsewhere = where.images.find(name, source)
        return (elsewhere, elsewhere.relative_to(where.images.folder).as_posix()) if elsewhere else None

    return find


def _outline_box(annotation: Any) -> list[float]:
    """Some tools leave the box of a polygon empty."""
    if not isinstance(outlines := annotation.get("segmentation"), list) or not outlines:
        raise KeyError("bbox")
    points = np.concatenate(outlines, dtype=float).reshape(-1, 2)
    return [*points.min(0), *np.ptp(points, 0)]


def _image_folders(source: Path, root: Path) -> list[Path]:
    tag = source.stem.removeprefix("instances_")
    bases = [source.parent, source.parent.parent] if source.parent != root or root.name == "annotations" else [root]
    inner = (tag, f"images/{tag}", "", "images", "data", "JPEGImages")
    folders = [base / name for base in bases for name in inner]
    split = split_named(tag)
    alike = [f for base in folders if split and base.is_dir() for f in subfolders(base) if split_named(f.name) == split]
    return [folder for folder in dict.fromkeys([*alike, *folders]) if folder.is_dir()]


def write(dataset: BoxDataset, folder: Path) -> None:
    """Roboflow's layout, which keeps each split's labels with its images."""
    for split, images in dataset.splits.items():
        copy_images(names_of(images), folder / split)
    write_labels(dataset, folder)


def write_labels(dataset: BoxDataset, folder: Path) -> None:
    parent = dataset.parents[0].name if dataset.parents else "none"
    table = [{"id": item.id, "name": item.name, "supercategory": "none"} for item in dataset.parents]
    table += [{"id": item.id, "name": item.name, "supercategory": parent} for item in dataset.classes]
    for split, images in dataset.splits.items():
        entries = []
        annotations: list[dict[str, Any]] = []
        ids = [image.id for image in images]
        for id, image in zip(ids if len(set(ids)) == len(ids) else range(len(ids)), images, strict=True):
            entries.append({"id": id, "file_name": image.name, "width": image.size[0], "height": image.size[1]})
            for box, label, crowd in zip(
                to_xywh(image.boxes).round(6).tolist(), image.labels, image.crowd, strict=True
            ):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": id,
                        "category_id": dataset.classes[label].id,
                        "bbox": box,
                        "area": round(box[2] * box[3], 6),
                        "iscrowd": int(crowd),
                    }
                )
        document = {"info": {}, "images": entries, "annotations": annotations, "categories": table}
        write_text(folder / split / "_annotations.coco.json", json.dumps(document))
