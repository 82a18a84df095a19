"""`overflight inspect`: what a data set holds and what is wrong with it, from the checks that training runs."""

import importlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from tqdm import tqdm

from common.data.faults import checking, fault, listing_faults
from common.data.labels.formats import find_boxes
from common.data.layers import find_layers
from common.data.partition import leaks
from common.data.splits import Labelled, find_data, origin_of
from common.display.report import Picture, Section, write_page
from common.display.table import Table, format_table
from common.errors import UserError
from common.files import write_csv
from common.masks.samples import NoMasks, find_samples
from common.settings.inspection import InspectSettings
from common.threads import cpu_cores, ordered_map

_SHOWN_FAULTS = 20
_SAMPLES = 12
_ALIKE = 0.985
T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Findings:
    images: dict[str, int]
    """How many each split has."""
    classes: Table
    sections: list[Section]
    notes: list[str] = field(default_factory=list)


def inspect(settings: InspectSettings) -> None:
    root = find_data(str(settings.path), settings.task or "detection")
    out = settings.out or Path("inspection", root.resolve().stem)
    if root.is_dir() and out.resolve().is_relative_to(root.resolve()) and settings.out:
        raise UserError(f"{out} is inside the data set, and would be read as part of it. Choose another --out.")
    task = {"yolov1": "detection"}.get(name := settings.task or _guess_task(root, settings), name)
    with listing_faults() as listed:
        findings: Findings = importlib.import_module(f"{task}.inspection").examine(root, settings)
    faults = sorted(set(listed))
    kinds = Counter(item.kind for item in faults)
    summary = f"{len(faults):,} fault(s): " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    summary = summary if faults else "No faults."
    table: Table = {f"{number}. {item.kind}": {"": item.message} for number, item in enumerate(faults[:500], 1)}
    sections = [Section("Faults", text=summary, table=table), Section("Classes", table=findings.classes)]
    counts: dict[str, float] = {f"{split} images": count for split, count in findings.images.items()}
    write_page(out / "report.html", root.resolve().name, counts, findings.notes, sections + findings.sections)
    write_csv(out / "faults.csv", ("file", "kind", "message"), ((str(item.file), *item[1:]) for item in faults))
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()), format_table(findings.classes), sep="\n")
    print(*findings.notes, summary, *(f"  {item.message}" for item in faults[:_SHOWN_FAULTS]), sep="\n")
    print(f"Report: {out / 'report.html'}; every fault is in {out / 'faults.csv'}")


def _guess_task(root: Path, settings: InspectSettings) -> str:
    with listing_faults():
        if settings.config is None and (find_layers(root, settings) or find_boxes(root, settings)):
            return "detection"
        try:
            if not find_samples(root).get("train"):
                raise NoMasks
        except NoMasks:
            return "sar_classification" if settings.config is None else "segmentation"
    return "segmentation"


def look_at_each(
    splits: Mapping[str, Sequence[T]], path_of: Callable[[T], Path], look: Callable[[T], R]
) -> dict[str, list[tuple[T, R]]]:
    """The items that could be read, each with what `look` saw. The others are faults."""

    def attempt(item: T) -> list[tuple[T, R]]:
        with checking(path_of(item), "corrupt image"):
            return [(item, look(item))]
        return []

    def of_split(split: str) -> list[tuple[T, R]]:
        seen = ordered_map(attempt, splits[split], cpu_cores())
        return [pair for own in tqdm(seen, split, len(splits[split]), leave=False, disable=None) for pair in own]

    return {split: of_split(split) for split in splits}


def likeness(pixels: np.ndarray) -> np.ndarray:
    """A small picture of an image's detail, which saving it again or resizing it hardly changes."""
    small = cv2.resize(np.atleast_3d(pixels)[..., :3].mean(2, np.float32), (24, 24), interpolation=cv2.INTER_AREA)
    detail: np.ndarray = small - cv2.blur(small, (5, 5))
    return detail / max(float(np.linalg.norm(detail)), 1)


def check_leaks(splits: Mapping[str, Sequence[tuple[Any, np.ndarray]]]) -> None:
    """List the training images that another split shows too. Each comes with its `likeness`."""
    train: list[Labelled] = [item for item, _ in splits.get("train", [])]
    others = [(split, item, small) for split, pairs in splits.items() if split != "train" for item, small in pairs]
    if not train or not others:
        return
    copies, covered = leaks(train, [item for _, item, _ in others])
    origins = {
        origin_of(item.name): at
        for at, (_, item, _) in enumerate(others)
        if origin_of(item.name) != item.name.rpartition(".")[0]
    }
    smalls = np.array([small for _, _, small in others])
    # A copy may be flipped or turned.
    views = np.concatenate([np.rot90(side, turns, (1, 2)) for side in (smalls, smalls[:, ::-1]) for turns in range(4)])
    own = np.array([small.ravel() for _, small in splits["train"]])
    for start in range(0, len(train), 256):
        scores = own[start : start + 256] @ views.reshape(len(views), -1).T
        for index, row in enumerate(scores, start):
            alike = int(row.argmax()) % len(others) if row.max() > _ALIKE else origins.get(origin_of(train[index].name))
            path = train[index].path
            if index in copies or alike is not None:
                split, twin, _ = others[copies.get(index, alike or 0)]
                verb, fix = ("is", "Training leaves it out") if index in copies else ("looks like", "Keep only one")
                fault(path, "duplicate", f"{path} {verb} the {split} image {twin.path}. {fix}.")
            elif index in covered:
                share = f"{covered[index].area:,.0f} pixels of ground"
                fault(path, "overlap", f"{path} shares {share} with another split. Training leaves that ground out.")


def spread(holds: np.ndarray) -> list[int]:
    """Positions of images to show: one for each class, the rarest first, and then others, evenly."""
    rarest = [int(holds[:, label].argmax()) for label in np.argsort(holds.sum(0)) if holds[:, label].any()]
    even = np.linspace(0, len(holds) - 1, min(len(holds), _SAMPLES)).astype(int).tolist()
    return list(dict.fromkeys([*rarest[: 2 * _SAMPLES], *even]))[: max(_SAMPLES, min(len(rarest), 2 * _SAMPLES))]


def samples(pictures: list[Picture]) -> Section:
    return Section("Samples", pictures, "Check that the labels lie on their objects.")
