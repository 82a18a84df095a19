"""Offline copies of a set of chips, made with training's own augmentation, or a sheet that previews them."""

import numpy as np
import torch
from tqdm import tqdm

from common.data.splits import copy_ending, mark_like
from common.display.draw import save_picture, sheet
from common.files import new_folder, write_csv
from sar_classification.augmentation import augment_chips
from sar_classification.config import AugmentConfig
from sar_classification.data import ChipSet, load_data
from sar_classification.labels import MAVOC_CLASSES
from sar_classification.predictor import BATCH


def augment_offline(config: AugmentConfig) -> None:
    data = load_data(config)
    out, train = config.destination(data.root), data.train
    torch.manual_seed(config.seed)
    # A file has one class, so labels cannot be mixed.
    augment = config.augment.model_copy(update={"mix": "off"} if config.augment.mix == "cutmix" else {})

    def versions(positions: np.ndarray, copies: int) -> np.ndarray:
        """`[1 + copies, N, S, S]`, the originals first."""
        chips = train.store.take(train.indices[positions])
        made = [augment_chips(chips, torch.empty(0), augment, config.chip_size)[0][:, 0] * 255 for _ in range(copies)]
        return torch.stack([chips[..., 0].float(), *made]).round().byte().numpy()

    if config.preview:
        rows = versions(np.unique(train.labels, return_index=True)[1][:12], 7).swapaxes(0, 1)
        panels = [chip.repeat(2, 0).repeat(2, 1)[..., None] for row in rows for chip in row]
        save_picture(out / "preview.jpg", sheet(panels, 8))
        print(f"Wrote {out / 'preview.jpg'}; each row starts with an original.")
        return
    rows_of_table = []
    with new_folder(out) as folder:

        def save(chips: ChipSet, split: str, position: int, number: int, pixels: np.ndarray) -> None:
            name = f"chips/{split}_{position}_{chips.paths[position].stem}{copy_ending(number)}.png"
            save_picture(folder / name, pixels)
            category = data.classes[chips.labels[position]]
            rows_of_table.append((name, category.id if numbered else category.name, split))

        numbered = data.classes[0].name in (str(data.classes[0].id), MAVOC_CLASSES[0])
        order = np.random.default_rng(config.seed).permutation(len(train.labels))
        for positions in tqdm(np.array_split(order, len(order) // BATCH + 1), "augmenting", leave=False):
            for number, chips in enumerate(versions(positions, config.copies)):
                for position, pixels in zip(positions, chips, strict=True):
                    save(train, "train", position, number, pixels)
        for position, index in enumerate(data.val.indices):
            save(data.val, "val", position, 0, data.val.store[index][..., 0])
        write_csv(folder / "labels.csv", ("file", "class", "split"), rows_of_table)
        mark_like(data.root, folder)
    print(f"Wrote {len(rows_of_table):,} chips and labels.csv to {out}")
