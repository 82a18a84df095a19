"""Land-cover data sets: folders of images and masks, and LandCover.ai with its official tiles."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path, PureWindowsPath

from common.card import NO_CLASS, Category, ModelCard, distinct_colour
from common.data.headers import image_size
from common.data.labels.dataset import ordered_classes
from common.data.painter import COVER
from common.data.splits import find_data, is_generated, pick_split
from common.errors import UserError, some
from common.files import read_text
from common.masks.coding import Coding, given_coding, survey_masks
from common.masks.data import MaskData
from common.masks.drawn import find_labelled
from common.masks.samples import CLASS_NAMES, Sample, mask_files
from common.settings.data import LabelSettings
from common.tiling import Rect
from segmentation.config import TrainConfig
from segmentation.drawn import drawn_coding, drawn_names, has_bare_ground

_TILE = 512
_LANDCOVER_AI_NAME = re.compile(r"[MN]-3\d-\d+-[A-D]-[a-d]-\d-\d_\d+")
_COLOURS = {
    "background": "#d8d2c0",
    "building": "#e03c31",
    "woodland": "#2e8b3d",
    "water": "#2f7fe0",
    "road": "#f5c518",
}


def read_splits(root: Path, settings: LabelSettings) -> dict[str, list[Sample]]:
    """By folders, or by `train.txt`, `val.txt` and `test.txt`, which list images or LandCover.ai's tiles of them."""
    splits = find_labelled(root, settings)
    lists = {split: path for split in ("train", "val", "test") if (path := root / f"{split}.txt").is_file()}
    if "train" not in lists or len(splits) > 1:
        return splits
    samples = {Path(sample.name).stem: sample for sample in splits["train"]}
    named = {
        split: [line.strip() for line in read_text(path).splitlines() if line.strip()] for split, path in lists.items()
    }
    for split in named.keys() - {"train"}:
        if shared := sorted(set(named["train"]) & set(named[split])):
            raise UserError(f"{lists['train']} and {lists[split]} both list {some(shared, 3)}. Keep each in one split.")
    return {split: _listed(lists[split], names, samples) for split, names in named.items()}


def _listed(source: Path, names: list[str], samples: dict[str, Sample]) -> list[Sample]:
    whole, missing = [], []
    tiles: dict[str, list[int]] = defaultdict(list)
    for name in names:
        photo, _, number = name.rpartition("_")
        stem = name if name in samples else PureWindowsPath(name).stem
        # The photo comes first even where its tiles lie beside it: those were saved as JPEG.
        if photo in samples and number.isdecimal() and (stem not in samples or _LANDCOVER_AI_NAME.fullmatch(name)):
            tiles[photo].append(int(number))
        elif stem in samples:
            whole.append(samples[stem])
        else:
            missing.append(name)
    # LandCover.ai is large, and a few of its photos are a fair way to try it.
    if missing and (len(missing) == len(names) or not all(map(_LANDCOVER_AI_NAME.fullmatch, missing))):
        raise UserError(
            f"{source} lists images that are not there: {some(missing, 3)}. Add them, or remove those lines."
        )
    if missing:
        print(
            f"Only {len(names) - len(missing):,} of the {len(names):,} tiles in {source} are there; "
            "this is not the official split."
        )
    for photo, numbers in tiles.items():
        size = image_size(samples[photo].path)
        windows = tuple((f"{photo}_{number}", official_tile(number, size[0])) for number in numbers)
        if partial := [name for name, rect in windows if rect.right > size[0] or rect.bottom > size[1]]:
            raise UserError(
                f"{source} lists {partial[0]}, which is not a whole tile of {samples[photo].path}. "
                "Use the original photo."
            )
        whole.append(replace(samples[photo], windows=windows))
    return whole


def official_tile(number: int, width: int) -> Rect:
    """The numbers count the partial tiles at the right edge, although no list holds them."""
    row, column = divmod(number, -(-width // _TILE))
    return Rect(column * _TILE, row * _TILE, (column + 1) * _TILE, (row + 1) * _TILE)


def load_data(config: TrainConfig) -> MaskData:
    root = find_data(config.data, "segmentation")
    return MaskData.of(root, *read_labels(root, config), config)


def read_labels(root: Path, config: TrainConfig) -> tuple[dict[str, list[Sample]], list[Category], Coding]:
    splits = read_splits(root, config)
    samples = [*pick_split(splits, "train", root), *splits.get("val", [])]
    if not samples[0].label_files:
        return splits, *_drawn_classes(splits, config)
    codes = config.classes
    if not codes and (root / CLASS_NAMES).is_file():
        codes = {name: value for value, name in enumerate(read_text(root / CLASS_NAMES).strip().splitlines())}
    if not codes and (is_generated(root) or _LANDCOVER_AI_NAME.match(Path(samples[0].names[0]).stem)):
        codes = {name: value for value, name in enumerate(COVER)}  # The generated scenes have LandCover.ai's classes.
    if not codes:
        contents = survey_masks(mask_files(samples))
        if contents.is_dark_and_bright:
            return splits, _categories({"background": 0, "foreground": 1}), Coding(kind="brightness")
        contents.refuse_colours()
        codes = _found_classes([value for value in contents.values if value not in config.ignore], root)
    return splits, _categories(codes), given_coding(codes, config.ignore)


def _drawn_classes(splits: dict[str, list[Sample]], config: TrainConfig) -> tuple[list[Category], Coding]:
    ignored = set(map(str, config.ignore))
    names, ids = ordered_classes(drawn_names(splits) - ignored)
    codes = config.classes or dict(zip(names, ids, strict=True))
    wanted = has_bare_ground(splits["train"]) if config.background is None else config.background
    has_background = any(name.lower() == "background" for name in codes)
    if wanted and not has_background:
        if config.classes or any(name.isdecimal() for name in codes):  # The user's own values stay as they are.
            codes = {"background": next(value for value in count() if value not in codes.values())} | codes
        else:
            codes = {name: value for value, name in enumerate(["background", *codes])}
        print('Ground that no shape covers is "background"; --no-background leaves it out.')
    if len(codes) > 254:
        raise UserError(f"The labels have {len(codes):,} classes, and 254 is the most. Check --class-field.")
    classes = _categories(codes)
    aliases = {str(code): list(codes).index(name) for name, code in config.classes.items()}
    return classes, drawn_coding(splits, classes, aliases | dict.fromkeys(ignored, NO_CLASS), wanted)


def evaluation_coding(splits: dict[str, list[Sample]], card: ModelCard) -> Coding:
    """The labels may be of the other kind than those of training."""
    trained = Coding.model_validate(card.mask_coding)
    if names := drawn_names(splits):
        bare = trained.bare != NO_CLASS or trained.kind != "drawn"
        return drawn_coding(
            splits, card.classes, {name: trained.names[name] for name in names & set(trained.names)}, bare
        )
    return given_coding({item.name: item.id for item in card.classes}, []) if trained.kind == "drawn" else trained


def _found_classes(values: list[int], root: Path) -> dict[str, int | str]:
    # Beside 0, 1, 2... the value 255 means "unlabelled"; beside 64 and 128 it may well be a class.
    spread_out = any(value >= max(64, len(values)) for value in values if value != 255)
    if len(values) > 200 or (255 in values and spread_out):
        raise UserError(
            f"The masks of {root} hold the values {some(values, 12)}, and it is not clear which are classes. "
            'Name them under "classes" in a config, and list the rest under "ignore".'
        )
    if 255 in values:
        print('The mask value 255 is ignored. To learn it, name it under "classes".')
    return {f"class_{value}": value for value in values if value != 255}


def _categories(codes: Mapping[str, int | str]) -> list[Category]:
    return [
        Category(id=position, name=name, colour=code)
        if isinstance(code, str)
        else Category(id=code, name=name, colour=_COLOURS.get(name, distinct_colour(position)))
        for position, (name, code) in enumerate(codes.items())
    ]
