"""Pascal VOC labels. Their boxes count from 1 and include both ends, so the left and top edges lose a pixel here."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement

import numpy as np
from defusedxml.ElementTree import parse

from common.data.labels.dataset import (
    BoxDataset,
    LabelledImage,
    categories,
    class_name,
    copy_image,
    image_size,
    refuse_bad_boxes,
    refuse_missing_images,
)
from common.errors import UserError, first_line
from common.files import find_files, read_text, subfolders

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ORIGIN = (1, 1, 0, 0)


def read(root: Path) -> BoxDataset | None:
    """One VOC folder, or several years of them side by side."""
    nested = [root, *subfolders(root)] if root.is_dir() else []
    nested += [year for folder in nested[1:] if folder.name == "VOCdevkit" for year in subfolders(folder)]
    years = [folder for folder in nested if (folder / "Annotations").is_dir() and (folder / "JPEGImages").is_dir()]
    if not years:
        return None
    splits: dict[str, list[LabelledImage]] = {}
    names: dict[str, int] = {}
    for year in years:
        pictures, notes = year / "JPEGImages", year / "Annotations"
        images = {path.relative_to(pictures).with_suffix("").as_posix(): path for path in find_files(pictures)}
        files = {path.relative_to(notes).with_suffix("").as_posix(): path for path in find_files(notes, [".xml"])}
        for split, stems in _lists(year, list(files)).items():
            refuse_missing_images(notes, [stem for stem in stems if stem not in images])
            if unlabelled := [stem for stem in stems if stem not in files]:
                if split == "test":
                    continue  # VOC 2012's test labels were never published.
                raise UserError(
                    f"{year} lists {unlabelled[0]} for {split}, and has no XML file for it. Add or unlist it."
                )
            members = splits.setdefault(split, [])
            for stem in stems:
                name = images[stem].relative_to(pictures).as_posix()
                members.append(_read_image(files[stem], images[stem], name, len(members), names))
    ordered = sorted(names)
    positions = np.array([ordered.index(name) for name in names], np.int64)
    for images_of_split in splits.values():
        for image in images_of_split:
            image.labels = positions[image.labels]
    return BoxDataset(root, categories(enumerate(ordered)), splits, "voc")


def _lists(year: Path, stems: list[str]) -> dict[str, list[str]]:
    lists = {
        split: [line.strip() for line in read_text(path).splitlines() if line.strip()]
        for split in ("train", "val", "test", "trainval")
        if (path := year / "ImageSets" / "Main" / f"{split}.txt").exists()
    }
    held = {*lists.get("val", []), *lists.get("test", [])}
    lists.setdefault("train", [stem for stem in lists.get("trainval", stems) if stem not in held])
    return {split: members for split, members in lists.items() if split != "trainval" and members}


def _read_image(source: Path, path: Path, name: str, id: int, names: dict[str, int]) -> LabelledImage:
    try:
        document = parse(source).getroot()
        objects = document.findall("object")  # Not `iter`: a person's <part> elements are not objects.
        corners = [[float(item.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS] for item in objects]
        difficult = np.array(
            [(item.findtext("difficult") or "0").strip().lower() in ("1", "true") for item in objects], bool
        )
        size = int(float(document.findtext("size/width") or 0)), int(float(document.findtext("size/height") or 0))
    except (ParseError, ValueError) as error:
        raise UserError(
            f"{source} is not a valid VOC file ({first_line(error)}). Mend it, or export it again."
        ) from error
    boxes = np.array(corners).reshape(-1, 4) - _ORIGIN
    refuse_bad_boxes(source, boxes)
    named = [class_name(item.findtext("name", "")) for item in objects]
    if "" in named:
        raise UserError(f"{source} has an object without a <name>. Give it its class.")
    labels = np.array([names.setdefault(text, len(names)) for text in named], np.int64)
    return LabelledImage(path, name, id, size if all(size) else image_size(path), boxes, labels, difficult)


def write(dataset: BoxDataset, folder: Path) -> None:
    (folder / "ImageSets" / "Main").mkdir(parents=True)
    for split, images in dataset.splits.items():
        stems = []
        for image in images:
            copy_image(image.path, folder / "JPEGImages" / image.name)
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
            target = (folder / "Annotations" / image.name).with_suffix(".xml")
            if target.exists():
                raise UserError(f"{image.path} would share its label file with another image. Rename one of them.")
            target.parent.mkdir(parents=True, exist_ok=True)
            ElementTree(document).write(target, encoding="utf-8")
            stems.append(Path(image.name).with_suffix("").as_posix())
        (folder / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(stems) + "\n", encoding="utf-8")


def _add(parent: Element, **children: object) -> None:
    for tag, text in children.items():
        SubElement(parent, tag).text = str(text)
