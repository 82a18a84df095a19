"""YOLO labels: a text file an image, described by Ultralytics' data YAML or by a list of class names."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from common.boxes import from_centred, to_centred
from common.data.faults import checking
from common.data.headers import read_headers
from common.data.labels.dataset import (
    BoxDataset,
    LabelledImage,
    LabelSource,
    categories,
    class_name,
    copy_images,
    label_files,
    names_of,
    refuse_bad_boxes,
    refuse_missing_images,
)
from common.data.splits import split_named
from common.errors import UserError
from common.files import find_files, is_clutter, read_json, read_text, read_yaml, subfolders

# What the format has no place for, kept beside it so that converting back loses nothing.
_ORIGINAL_IDS = "original_ids.json"
_ROW = "%d %.10f %.10f %.10f %.10f\n"
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt", "train/_darknet.labels")


def read(source: LabelSource) -> BoxDataset | None:
    described = next(filter(None, (_from_yaml(place) or _from_names(place) for place in source.places)), None)
    if described is None:
        return None
    root, names, sources = described
    original = read_json(root / _ORIGINAL_IDS) if (root / _ORIGINAL_IDS).exists() else {}
    ids = original.get("classes", {})
    classes = categories(
        (ids[name] if set(names) <= set(ids) else position, name) for position, name in enumerate(names)
    )
    splits = {
        split: _read_split(_pairs(paths, source), len(names), original.get(split, {}))
        for split, paths in sources.items()
    }
    parents = categories((id, name) for name, id in original.get("parents", {}).items())
    return BoxDataset(root, classes, splits, "yolo", parents)


def _from_yaml(root: Path) -> tuple[Path, list[str], dict[str, list[Path]]] | None:
    files = [root] if root.is_file() else sorted(root.iterdir(), key=lambda path: (path.stem != "data", path))
    for source in files:
        if source.suffix.lower() not in (".yaml", ".yml") or is_clutter(source.name):
            continue
        content = read_yaml(source)
        if "names" not in content:
            continue
        names = content["names"]
        if isinstance(names, dict) and set(map(str, names)) == set(map(str, range(len(names)))):
            names = [names[key] for key in sorted(names, key=int)]
        if not isinstance(names, list) or not all(
            isinstance(name, str | int) and not isinstance(name, bool) for name in names
        ):
            raise UserError(
                f'{source}: "names" must list the classes, numbered from 0 without gaps. Quote names like "no".'
            )
        sources = {
            split: [_locate(source, content, str(entry)) for entry in (value if isinstance(value, list) else [value])]
            for key, value in content.items()
            if value and str(key).isalpha() and (split := split_named(key))
        }
        for split in ("train", "val"):
            for path in sources.get(split, []):
                if not path.exists():
                    raise UserError(f"{source} puts the {split} split at {path}, which is not there. Mend that line.")
        if sources.get("val") == sources.get("train"):
            sources.pop("val", None)  # Scoring the training images would flatter; a split is held out instead.
        present = {split: paths for split, paths in sources.items() if all(path.exists() for path in paths)}
        return source.parent, list(map(class_name, names)), present
    return None


def _locate(source: Path, content: dict[str, Any], entry: str) -> Path:
    """Beside the YAML first: its `path` is often another machine's, and Roboflow writes `../train/images`."""
    entry = entry.replace("\\", "/")
    bases = [source.parent, source.parent / str(content.get("path") or ".")]
    options = [base / name for name in (entry.removeprefix("../"), entry) for base in bases]
    return next((option for option in options if option.exists()), options[0])


def _from_names(root: Path) -> tuple[Path, list[str], dict[str, list[Path]]] | None:
    source = next((root / name for name in _NAME_FILES if (root / name).is_file()), None)
    if source is None:
        return None
    base = root / "images" if (root / "images").is_dir() else root
    sources = {split: [folder] for folder in subfolders(base) if (split := split_named(folder.name))}
    return (
        root,
        [class_name(line) for line in read_text(source).splitlines() if line.strip()],
        sources or {"train": [base]},
    )


def _pairs(sources: list[Path], where: LabelSource) -> Iterator[tuple[Path, str, Path | None]]:
    """Each image, its name, and its label file if it has one."""
    for source in sources:
        if source.is_dir():
            base = source / "images" if (source / "images").is_dir() else source
            folder = _label_file(base / "any").parent
            files = {_bare(path, folder): path for path in find_files(folder, [".txt"]) if path.name != "classes.txt"}
            images = {path: _bare(path, base) for path in find_files(base)}
            pairs = [(path, path.relative_to(base).as_posix(), files.get(key)) for path, key in images.items()]
            orphans = [files[key] for key in sorted(files.keys() - set(images.values()))]
            if folder == base:  # Beside images, other text files are notes and lists, not labels.
                orphans = [path for path in orphans if re.match(r"\s*(\d+\s|$)", read_text(path))]
            if where.settings.labels or not images:
                found = {file: where.images.find(file.stem, file) for file in orphans}
                pairs += [(path, path.name, file) for file, path in found.items() if path]
                orphans = [file for file, path in found.items() if not path]
            refuse_missing_images(folder, [path.name for path in orphans if read_text(path).strip()])
        else:
            lines = [line.strip().replace("\\", "/") for line in read_text(source).splitlines() if line.strip()]
            listed = {line: source.parent / line for line in lines}
            located = {
                line: path if path.is_file() else where.images.find(line, source) for line, path in listed.items()
            }
            refuse_missing_images(source, [line for line, path in located.items() if not path])
            pairs = [
                (path, path.name, file if (file := _label_file(path)).exists() else None)
                for path in located.values()
                if path
            ]
        if any(file for _, _, file in pairs):
            yield from pairs


def _bare(path: Path, folder: Path) -> str:
    return unicodedata.normalize("NFC", "/".join(path.parts[len(folder.parts) :]).rpartition(".")[0])


def _read_split(
    pairs: Iterable[tuple[Path, str, Path | None]], class_count: int, original: dict[str, Any]
) -> list[LabelledImage]:
    images: list[LabelledImage] = []
    listed = list(pairs)
    for (path, name, file), header in zip(listed, read_headers([path for path, _, _ in listed]), strict=True):
        with checking(file or path, "bad label file"):
            if header is None:
                continue
            size = header.grid.width, header.grid.height
            labels, boxes = _read_rows(file or path, read_text(file) if file else "", class_count)
            known = original.get(name, {})
            crowds = np.array(known.get("crowds", []), np.float64).reshape(-1, 5)
            crowd = np.arange(len(labels) + len(crowds)) >= len(labels)
            boxes = np.concatenate([boxes * (size * 2), crowds[:, 1:]])
            labels = np.concatenate([labels, crowds[:, 0].astype(np.int64)])
            images.append(LabelledImage(path, name, known.get("id", len(images)), size, boxes, labels, crowd))
    return images


def _label_file(image: Path) -> Path:
    """Under the `labels` folder that mirrors the last `images` folder, or else beside the image."""
    for parent in image.parents:
        if parent.name == "images" and (parent.parent / "labels").is_dir():
            return parent.parent / "labels" / image.relative_to(parent).with_suffix(".txt")
    return image.with_suffix(".txt")


def _read_rows(path: Path, text: str, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    labels, boxes = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
        except ValueError:
            values = []
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise UserError(
                f'{path}, line {number}: "{line[:60]}" is not "class x y width height", or a polygon. Mend it.'
            )
        if label not in range(class_count):
            raise UserError(
                f"{path}, line {number}: class {label:g} is not among the {class_count} names. Add its name."
            )
        if max(values) > 1.5:
            raise UserError(
                f"{path}, line {number}: YOLO boxes are fractions of the image, not pixels. Divide by its size."
            )
        if len(values) > 4:
            xs, ys = values[::2], values[1::2]
            values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        labels.append(label)
        boxes.append(values)
    corners = from_centred(np.array(boxes).reshape(-1, 4))
    refuse_bad_boxes(path, corners)
    return np.array(labels, np.int64), corners


def write(dataset: BoxDataset, folder: Path) -> None:
    original: dict[str, Any] = {
        "classes": {category.name: category.id for category in dataset.classes},
        "parents": {category.name: category.id for category in dataset.parents},
    }
    for split, own in dataset.splits.items():
        original[split] = {}
        # Ultralytics looks for labels beside the last "images" folder of a path.
        images = [replace(image, name=re.sub(r"(?<![^/])images/", "", image.name)) for image in own]
        copy_images(names_of(images), folder / "images" / split)
        for image, target in zip(images, label_files(images, folder / "labels" / split, ".txt"), strict=True):
            original[split][image.name] = {"id": image.id}
            if image.crowd.any():
                original[split][image.name]["crowds"] = np.column_stack([image.labels, image.boxes])[
                    image.crowd
                ].tolist()
            rows = np.column_stack([image.labels, to_centred(image.boxes) / (image.size * 2)])[~image.crowd]
            target.write_text(_ROW * len(rows) % tuple(rows.ravel().tolist()))
    # Without a `path` key Ultralytics looks beside the file, so the folder can move. It insists on a `val` key.
    first = f"images/{next(iter(dataset.splits))}"
    content: dict[str, Any] = {"train": first, "val": first} | {split: f"images/{split}" for split in dataset.splits}
    content["names"] = {position: category.name for position, category in enumerate(dataset.classes)}
    (folder / "data.yaml").write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), encoding="utf-8")
    (folder / _ORIGINAL_IDS).write_text(json.dumps(original))
