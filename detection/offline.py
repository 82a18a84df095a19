"""Copies of the images that hold rare classes, made with Albumentations, or a sheet that previews them."""

import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import albumentations as A
import numpy as np

from common.cache import cached_folder, content_key
from common.card import Category
from common.data.copies import refuse_scenes
from common.data.labels import yolo
from common.data.labels.dataset import LabelledImage, true_counts
from common.data.splits import is_copy
from common.display.draw import draw_boxes, save_picture, sheet, shrink, with_legend
from common.display.table import format_table
from common.errors import UserError, first_line, refuse_unknown_classes, suggestion
from common.files import new_folder
from common.threads import cpu_cores
from common.training.box_copies import Copy, stage_copies, write_set
from common.training.box_data import BoxData, load_box_data
from detection.config import AugmentConfig, ClassCopies, Pipeline, TrainConfig
from detection.regions import class_shares

_MOST_AUTO_COPIES = 40
_TRANSFORMS = {
    name: kind for name, kind in vars(A).items() if isinstance(kind, type) and issubclass(kind, A.BasicTransform)
}


def augment_offline(config: AugmentConfig) -> None:
    if config.copies is not None:
        config.offline.factor = config.copies
    data = load_box_data(config, "detection")
    out, plan = config.destination(data.root), CopyPlan(data, config)
    if config.preview:
        plan.preview(out / "preview.jpg")
        print(f"Wrote {out / 'preview.jpg'}; each row starts with an original.")
    else:
        plan.write(out)
        print(f"Wrote {out}")


def with_copies(data: BoxData, config: TrainConfig) -> BoxData:
    """The data with the copies that the config asks for, which are made once and kept in the cache."""
    if any(is_copy(image.name) for image in data.train):
        print(f"{data.root} holds augmented copies already, so no more are made.")
        return data
    if config.bands:
        raise UserError('Offline copies cannot be made with "bands". Use --repeat-below and --augment.paste.')
    recipe = data.fingerprint, config.offline, config.rare_below, config.seed
    folder = cached_folder("copies", content_key([], recipe), lambda folder: CopyPlan(data, config).write(folder))
    copied = config.model_copy(update={"data": str(folder), "labels": [], "labelled_area": None})
    return replace(load_box_data(copied, "detection"), held_out=data.held_out)


class CopyPlan:
    """How many copies each training image gets, and through which pipeline."""

    def __init__(self, data: BoxData, config: TrainConfig) -> None:
        self._data, self._seed = data, config.seed
        refuse_scenes(data.store.shapes, data.root)
        offline, names = config.offline, [category.name for category in data.classes]
        refuse_unknown_classes("offline.classes", offline.classes, names)
        holds = true_counts(data.train, len(names)) > 0
        shares = class_shares(holds)
        rare = [name for name, share in zip(names, shares, strict=True) if 0 < share < config.rare_below]
        chosen = offline.classes or dict.fromkeys(rare, ClassCopies())
        if offline.strategy != "multi_pipeline":
            chosen = dict.fromkeys(chosen, ClassCopies(factor=offline.factor))
        # Enough copies for the class to be rare no more.
        needed = np.ceil(config.rare_below / shares.clip(min=1e-9) - 1).clip(0, _MOST_AUTO_COPIES).astype(int)
        factors = np.zeros(len(names), int)
        for name, copies in chosen.items():
            factors[names.index(name)] = needed[names.index(name)] if copies.factor == "auto" else copies.factor
        self._counts = (holds * factors).max(1)
        if not self._counts.any():
            raise UserError(
                f"No image of {data.root} would be copied. Name the classes under offline.classes, with factors "
                f"above 0, or raise --rare-below from {config.rare_below}."
            )
        self._leading = (holds * factors).argmax(1)
        pipelines = offline.steps()
        for copies in chosen.values():
            if copies.pipeline not in pipelines:
                raise UserError(f'There is no pipeline "{copies.pipeline}".{suggestion(copies.pipeline, pipelines)}')
            _check(copies.pipeline, pipelines[copies.pipeline])
        self._steps = {names.index(name): pipelines[copies.pipeline] for name, copies in chosen.items()}

    def copy(self, index: int, number: int) -> Copy:
        image = self._data.train[index]
        # Each copy has a seed of its own, so that the threads' timing changes nothing.
        seed = int(np.random.default_rng([self._seed, index, number]).integers(2**31))
        boxes = A.BboxParams("pascal_voc", ["labels"], min_visibility=0.2, clip=True)
        pipeline = A.Compose(_build(self._steps[self._leading[index]]), boxes, seed=seed)
        try:
            made = pipeline(image=self._data.store[index].copy(), bboxes=image.boxes, labels=image.labels)
        except Exception as error:  # Albumentations has error classes of its own.
            raise UserError(f"{image.path} cannot be augmented ({first_line(error)}). Change the pipeline.") from error
        return made["image"], np.reshape(made["bboxes"], (-1, 4)).astype(float), np.array(made["labels"], np.int64)

    def preview(self, path: Path) -> None:
        copied, panels = np.flatnonzero(self._counts), []
        for index in copied[np.unique(self._leading[copied], return_index=True)[1]][:12]:
            image = self._data.train[index]
            row = [(self._data.store[index], image.boxes, image.labels), *(self.copy(index, n) for n in (1, 2, 3))]
            for pixels, boxes, labels in row:
                small, scale = shrink(pixels, 400)
                panels.append(draw_boxes(small, boxes * scale, labels, self._data.classes))
        save_picture(path, with_legend(sheet(panels, 4), self._data.classes))

    def write(self, out: Path) -> None:
        with new_folder(out) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            made = stage_copies(self._data, self._counts, self.copy, Path(staging), cpu_cores())
            write_with(self._data, made, folder)


def write_with(data: BoxData, added: Sequence[LabelledImage], folder: Path) -> None:
    """Write the data set with more training images, in YOLO's layout, and print what changed."""
    write_set(data, added, folder, yolo.write)
    print(format_table(_counts(data.classes, {"before": data.train, "after": [*data.train, *added]})))


def _counts(classes: Sequence[Category], sets: dict[str, list[LabelledImage]]) -> dict[str, dict[str, int]]:
    counts = {when: true_counts(images, len(classes)) for when, images in sets.items()}
    columns = {f"images {when}": (table > 0).sum(0) for when, table in counts.items()}
    columns |= {f"boxes {when}": table.sum(0) for when, table in counts.items()}
    return {item.name: {key: int(values[row]) for key, values in columns.items()} for row, item in enumerate(classes)}


def _build(steps: Pipeline) -> list[A.BasicTransform]:
    return [_TRANSFORMS[name](**arguments) for step in steps for name, arguments in step.items()]


def _check(pipeline: str, steps: Pipeline) -> None:
    for name in (name for step in steps for name in step if name not in _TRANSFORMS):
        raise UserError(f'Pipeline "{pipeline}": Albumentations has no "{name}".{suggestion(name, _TRANSFORMS)}')
    try:
        with warnings.catch_warnings():
            # Albumentations would go on without an argument that it does not know.
            warnings.filterwarnings("error", ".*not valid for transform")
            _build(steps)
    except (UserWarning, ValueError, TypeError) as error:
        raise UserError(f'Pipeline "{pipeline}": {" ".join(str(error).split())[:200]}. Mend that step.') from error
