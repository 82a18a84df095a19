"""XML labels: Pascal VOC's, in its own layout or beside the images, and CVAT's.

VOC's boxes count from 1 and include both ends, so the left and top edges lose a pixel here.
"""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement

import numpy as np
from defusedxml.ElementTree import parse

from common.data.faults import checking, fault
from common.data.labels.dataset import (
    BoxDataset,
    Builder,
    LabelSource,
    copy_images,
    label_files,
    names_of,
    refuse_missing_images,
)
from common.data.splits import split_named, split_of
from common.errors import UserError, first_line
from common.files import find_files, read_text, subfolders

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ORIGIN = (1, 1, 0, 0)
_MOST_XML_BYTES = 256 << 20


def read(source: LabelSource) -> BoxDataset | None:
    """One VOC folder, several years of them side by side, or loose XML files."""
    nested = [folder for place in source.places if place.is_dir() for folder in (place, *subfolders(place))]
    nested += [year for folder in nested if folder.name == "VOCdevkit" for year in subfolders(folder)]
    years = [
        folder
        for folder in dict.fromkeys(nested)
        if (folder / "Annotations").is_dir() and (folder / "JPEGImages").is_dir()
    ]
    builder = Builder(source.root, "voc")
    for year in years:
        _read_year(builder, year, split_named(year.name) if year not in source.places else None)
    # GDAL and ArcGIS keep XML files of their own beside a raster.
    for file in [] if years else [path for path in source.files(".xml") if not path.name.lower().endswith(".aux.xml")]:
        with checking(file, "bad label file"):
            _read_loose(builder, source, file)
    return builder.dataset() if years or builder.splits else None


def _read_year(builder: Builder, year: Path, named_split: str | None) -> None:
    pictures, notes = year / "JPEGImages", year / "Annotations"
    images = {path.relative_to(pictures).with_suffix("").as_posix(): path for path in find_files(pictures)}
    files = {path.relative_to(notes).with_suffix("").as_posix(): path for path in find_files(notes, [".xml"])}
    lists = _lists(year, list(files))
    for split, stems in ({named_split: lists["train"]} if named_split and list(lists) == ["train"] else lists).items():
        refuse_missing_images(notes, [stem for stem in stems if stem not in images])
        if unlabelled := [stem for stem in stems if stem not in files]:
            if split == "test":
                continue  # VOC 2012's test labels were never published.
            fault(
                year,
                "no label",
                f"{year} lists {unlabelled[0]} for {split}, and has no XML file for it. Add or unlist it.",
            )
        for stem in (stem for stem in stems if stem in images and stem in files):
            with checking(files[stem], "bad label file"):
                name = images[stem].relative_to(pictures).as_posix()
                _add_image(builder, files[stem], _parse(files[stem]), split, images[stem], name)


def _read_loose(builder: Builder, source: LabelSource, file: Path) -> None:
    document = _parse(file)
    entries = {"annotation": [document], "annotations": document.findall("image")}.get(document.tag, [])
    for entry in entries:
        names = [entry.get("name", "")] if entry.tag == "image" else [file.stem, entry.findtext("filename", "")]
        path = next(filter(None, (source.images.find(name, file) for name in names)), None)
        refuse_missing_images(file, [] if path else names[:1])
        if path:
            name = path.relative_to(source.images.folder).as_posix()
            _add_image(builder, file, entry, split_named(entry.get("subset", "")) or split_of(name), path, name)


def _lists(year: Path, stems: list[str]) -> dict[str, list[str]]:
    lists = {
        split: [line.strip() for line in read_text(path).splitlines() if line.strip()]
        for split in ("train", "val", "test", "trainval")
        if (path := year / "ImageSets" / "Main" / f"{split}.txt").exists()
    }
    held = {*lists.get("val", []), *lists.get("test", [])}
    lists.setdefault("train", [stem for stem in lists.get("trainval", stems) if stem not in held])
    return {split: members for split, members in lists.items() if split != "trainval" and members}


def _parse(source: Path) -> Element:
    if source.stat().st_size > _MOST_XML_BYTES:
        raise UserError(f"{source} has over {_MOST_XML_BYTES >> 20} MiB, the most for such a file. Split it.")
    try:
        document: Element = parse(source).getroot()
    except (ParseError, ValueError) as error:
        raise UserError(f"{source} is not valid XML ({first_line(error)}). Mend it, or export it again.") from error
    return document


def _add_image(builder: Builder, source: Path, entry: Element, split: str, path: Path, name: str) -> None:
    try:
        if entry.tag == "image":
            objects = [item for item in entry if item.tag != "tag"]
            boxes, named = np.array(list(map(_cvat_box, objects))), [item.get("label", "") for item in objects]
            sides = entry.get("width"), entry.get("height")
        else:
            objects = entry.findall("object")  # Not `iter`: a person's <part> elements are not objects.
            corners = [[float(item.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS] for item in objects]
            boxes, named = np.reshape(corners, (-1, 4)) - _ORIGIN, [item.findtext("name", "") for item in objects]
            sides = entry.findtext("size/width"), entry.findtext("size/height")
        width, height = (int(float(side or 0)) for side in sides)
    except ValueError as error:
        raise UserError(f"{source} has a bad box ({first_line(error)}). Mend it, or export it again.") from error
    if not all(map(str.strip, named)):
        raise UserError(f"{source} has an object without a <name>. Give it its class.")
    difficult = [(item.findtext("difficult") or "0").strip().lower() in ("1", "true") for item in objects]
    builder.add(source, split, path, name, (width, height), boxes.reshape(-1, 4), named, difficult)


def _cvat_box(shape: Element) -> list[float]:
    if shape.tag == "polygon":
        points = np.array([point.split(",") for point in shape.get("points", "").split(";")], float)
        return [*points.min(0), *points.max(0)]

    def numbers(*names: str) -> np.ndarray:
        return np.array([shape.get(name, "") for name in names], float)

    if shape.tag == "mask":
        return [*numbers("left", "top"), *(numbers("left", "top") + numbers("width", "height"))]
    angle = np.radians(float(shape.get("rotation", 0)))
    turn = np.abs([[np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    if shape.tag == "ellipse":
        centre, half = numbers("cx", "cy"), np.sqrt(numbers("rx", "ry") ** 2 @ turn**2)
    elif shape.tag == "box":
        first, last = numbers("xtl", "ytl"), numbers("xbr", "ybr")
        centre, half = (first + last) / 2, (last - first) @ turn / 2
    else:
        raise ValueError(f"a <{shape.tag}> has no area")
    return [*(centre - half), *(centre + half)]


def write(dataset: BoxDataset, folder: Path) -> None:
    (folder / "ImageSets" / "Main").mkdir(parents=True)
    everything = [image for images in dataset.splits.values() for image in images]
    copy_images(names_of(everything), folder / "JPEGImages")
    targets = iter(label_files(everything, folder / "Annotations", ".xml"))
    for split, images in dataset.splits.items():
        stems = []
        for image in images:
            document = Element("annotation")
            _add(document, filename=image.name)
            _add(SubElement(document, "size"), width=image.size[0], height=image.size[1], depth=3)
            for box, label, difficult in zip(image.boxes + _ORIGIN, image.labels, image.crowd, strict=True):
                item = SubElement(document, "object")
                _add(item, name=dataset.classes[label].name, difficult=int(difficult))
                _add(
                    SubElement(item, "bndbox"),
                    **{key: f"{value:.10g}" for key, value in zip(_CORNERS, box, strict=True)},
                )
            ElementTree(document).write(next(targets), encoding="utf-8")
            stems.append(Path(image.name).with_suffix("").as_posix())
        (folder / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(stems) + "\n", encoding="utf-8")


def _add(parent: Element, **children: object) -> None:
    for tag, text in children.items():
        SubElement(parent, tag).text = str(text)
