"""Our network and loss in the loop that the references use: files, Albumentations and a DataLoader.

`plain` is fp32. `tuned` adds the device's mixed precision and channels-last. `bare` is `tuned` on one fixed batch with
a trivial loss, a fused optimizer and our own tuning, which no loop can beat without a CUDA graph.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset

from benchmarks.tasks import make_task, settings_of, task_of
from common.data.labels.formats import read_boxes
from common.device import autocast, choose_device, training_precision, tune_for_training
from common.masks.samples import find_samples
from common.process import tune_process
from common.threads import cpu_cores
from common.training.depthwise import speed_up_depthwise
from sar_classification.labels import read_splits
from yolov1.loss import encode

_BARE_STEPS = 4


class Files(Dataset):
    def __init__(self, task: str, settings: Any) -> None:
        self.task, self.settings, root = task, settings, Path(settings.data)
        flips = [A.HorizontalFlip(), A.RandomRotate90()]
        self.items: list[Any]
        if task == "segmentation":
            self.items = find_samples(root)["train"]
            self.steps = A.Compose([A.RandomCrop(*[settings.crop_size] * 2), *flips, A.RandomBrightnessContrast()])
        elif task == "sar_classification":
            self.items = read_splits(root)["train"]
            self.names = sorted({chip.label for chip in self.items})
            canvas = [A.PadIfNeeded(*[settings.chip_size] * 2), A.CenterCrop(*[settings.chip_size] * 2)]
            self.steps = A.Compose([*canvas, *flips, A.RandomCrop(*[settings.crop_size] * 2)])
        else:
            self.items = read_boxes(root).splits["train"]
            moves = [A.Resize(settings.input_img_h, settings.input_img_w), A.Affine((0.8, 1.2), (-0.2, 0.2), p=1)]
            boxes = A.BboxParams("pascal_voc", ["labels"], min_visibility=0.3, clip=True, filter_invalid_bboxes=True)
            self.steps = A.Compose([*moves, A.HorizontalFlip(), A.ColorJitter(p=1)], boxes)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, np.ndarray]:
        item = self.items[index]
        image = cv2.imread(str(item.path), int(self.task != "sar_classification"))
        if self.task == "segmentation":
            made = self.steps(image=image, mask=cv2.imread(str(item.mask), 0))
            target = made["mask"].astype(np.int64)
        elif self.task == "sar_classification":
            made = self.steps(image=image)
            target = np.eye(len(self.names), dtype=np.float32)[self.names.index(item.label)]
        else:
            made = self.steps(image=image, bboxes=item.boxes, labels=item.labels)
            fractions = np.reshape(made["bboxes"], (-1, 4)) / (made["image"].shape[1::-1] * 2)
            target = encode(fractions, np.array(made["labels"]), self.settings.grid)
        return torch.from_numpy(np.atleast_3d(made["image"]).transpose(2, 0, 1).copy()) / 255, target


def main(loop: str, result: str, config: str, *flags: str) -> None:
    if loop == "bare":
        tune_process()
    device = choose_device(flags[flags.index("--device") + 1])
    settings = settings_of(config, flags, device)
    task, bare = make_task(config, settings, device), loop == "bare"
    layout = torch.contiguous_format if loop == "plain" else torch.channels_last
    precision = training_precision(device, "fp32" if loop == "plain" else "auto")
    network = task.network.to(device, memory_format=layout).train()  # type: ignore[call-overload]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}.get(settings.optimizer, torch.optim.AdamW)
    optimizer = kind(
        network.parameters(), 1e-5, fused=bare or None, **{"momentum": 0.9} if kind is torch.optim.SGD else {}
    )
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    batches: Any
    if bare:
        tune_for_training(device)
        if (device.type, precision) == ("cpu", "bf16"):
            speed_up_depthwise(network, torch.bfloat16)
        first = next(task.batches(np.random.default_rng(0), 0))
        images = task.augment({name: value.to(device) for name, value in first.items()})[0]
        batches = [(images, images[:0])] * _BARE_STEPS
    else:
        options: dict[str, Any] = {"num_workers": cpu_cores(), "persistent_workers": True, "drop_last": True}
        batches = DataLoader(Files(task_of(config), settings), settings.batch_size, shuffle=True, **options)
    speeds = []
    for _ in range(settings.epochs):
        began = time.monotonic()
        for images, targets in batches:
            with autocast(device, precision):
                outputs = network(images.to(device, memory_format=layout))
            trivial = sum(part.float().mean() for part in tree_leaves(outputs)) if bare else None
            loss: Any = trivial if bare else task.loss(outputs.float(), targets.to(device))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        loss.item()
        speeds.append(len(batches) * settings.batch_size / (time.monotonic() - began))
    Path(result).write_text(json.dumps(speeds[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
