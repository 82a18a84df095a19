"""Road data sets: EPFL's layout, any folders of images and masks, and CITY-OSM."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from common.card import NO_CLASS, Category
from common.data.splits import find_data, pick_split
from common.errors import UserError, some
from common.masks.coding import Coding, survey_masks
from common.masks.data import MaskData
from common.masks.drawn import find_labelled
from common.masks.samples import Sample, mask_files, pair_folders
from common.settings.data import LabelSettings
from road_segmentation.config import TrainConfig

CLASSES = [Category(id=0, name="background", colour="#000000"), Category(id=1, name="road", colour="#ff3b30")]
# Blue roads, red buildings, white for the rest.
_CITY_OSM = {0xFF0000: 0, 0xFFFFFF: 0, 0x0000FF: 1}


def road_coding(samples: Sequence[Sample]) -> Coding:
    """It reads vector layers too, since a data set may have both kinds of label."""
    masks = mask_files(samples)
    return (_file_coding(masks) if masks else Coding(kind="drawn")).model_copy(update={"names": {"road": 1}, "bare": 0})


def _file_coding(masks: Sequence[Path]) -> Coding:
    contents = survey_masks(masks)
    colours = set(contents.colours)
    if 0x0000FF in colours and colours <= _CITY_OSM.keys():
        return Coding(kind="colours", labels=_CITY_OSM)
    if 0x010101 in colours and set(contents.values) <= {0, 1, 255}:
        return Coding(kind="values", labels={0: 0, 1: 1, 255: NO_CLASS})
    if contents.is_dark_and_bright or len(colours - {0}) <= 1:
        return Coding(kind="brightness")
    found = [f"#{colour:06X}" for colour in contents.colours] if contents.by_colour else contents.values
    raise UserError(
        f"Masks such as {contents.by_colour or masks[0]} hold {some(found, 8)}, and it is not clear which is road. "
        "Make roads white (or 1) on black, or train on all the classes with segmentation/train.py."
    )


def read_labels(root: Path, settings: LabelSettings) -> tuple[dict[str, list[Sample]], list[Category], Coding]:
    splits = find_labelled(root, settings, one_class="road")
    return splits, CLASSES, road_coding([sample for samples in splits.values() for sample in samples])


def load_data(config: TrainConfig) -> MaskData:
    if config.train_images and config.train_masks:
        root, splits = config.train_images, {"train": pair_folders(config.train_images, config.train_masks)}
    else:
        root = find_data(config.data, "road_segmentation")
        splits = find_labelled(root, config, one_class="road")
    if config.val_images and config.val_masks:
        splits["val"] = pair_folders(config.val_images, config.val_masks)
    data = MaskData.of(root, splits, CLASSES, road_coding([*splits.get("train", []), *splits.get("val", [])]), config)
    for folder in config.extra_data:
        more, _, coding = read_labels(
            find_data(str(folder), "road_segmentation"), LabelSettings(line_width=config.line_width)
        )
        data.extra = [
            *data.extra,
            *((replace(item, scale=config.extra_scale), coding) for item in pick_split(more, "train", folder)),
        ]
    return data
