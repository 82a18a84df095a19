"""YOLOv1 as the training loop sees it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from common.backbones import early_parameters
from common.card import ModelCard
from common.checkpoint import initial_network
from common.data.splits import is_generated
from common.display.report import Evaluation
from common.scoring.voc import add_voc_scores
from common.training.box_data import load_box_data
from common.training.facts import reading_facts
from common.training.task import Batch
from yolov1.config import TrainConfig
from yolov1.data import GridBatches, apply_views
from yolov1.loss import yolo_loss
from yolov1.models import build_network


class YoloTask:
    monitor = "voc07_map"
    fixed_shapes = True

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        size = config.input_img_h, config.input_img_w
        self._data = data = load_box_data(config, "yolov1", size, config.merge_val)
        self.card = ModelCard(
            task="yolov1",
            model=config.model,
            architecture=config.model_dump(include={"head", "grid", "boxes_per_cell", "dropout"}),
            classes=data.classes,
            input_size=size,
            quarter_turns=False,
            nms_iou=0.45,  # Neighbouring cells never learn to agree, so their boxes of one object overlap less.
            merged_val=config.merge_val,
            generated_data=is_generated(data.root),
            val_fraction=config.val_fraction,
            **reading_facts(data.reading, config),
            **config.augment.model_dump(include={"flips", "turns"}),
        )
        network = initial_network(self.card, config.weights, build_network)
        # A checkpoint's grid replaces the config's.
        self._config, self._device = config.model_copy(update=self.card.architecture), device
        self.network: nn.Module = network
        self.backbone = [] if self.card.model.startswith("darknet") else list(network.backbone.parameters())
        self.frozen = early_parameters(network.backbone, config.freeze_to_stride) if self.backbone else []
        data.store.keep_on(device)
        self._batches = GridBatches(data, self._config)
        self.batches_per_epoch = self._batches.count
        self.validation_batches = len(data.val) / config.batch_size
        self.fingerprint, self.held_out = data.fingerprint, data.held_out
        self._lost, total = self._batches.lost_objects()
        self._note = (
            f"{self._lost:,} of {total:,} training objects ({self._lost / total:.1%}) share their cell with another "
            "and are lost, before augmentation. A larger --grid loses fewer."
        )
        print(self._note)

    def batches(self, rng: np.random.Generator, progress: float) -> Iterator[Batch]:
        return self._batches.epoch(rng)

    def augment(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return apply_views(batch, self._config.augment), batch["targets"]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        config = self._config
        weights = config.coordinate_weight, config.no_object_weight
        # The connected head's outputs are not probabilities.
        cross_entropy = config.cross_entropy and config.head == "convolutional"
        return yolo_loss(outputs, targets, config.boxes_per_cell, *weights, cross_entropy)

    def validate(self, network: nn.Module) -> Evaluation:
        evaluation, found = self._data.validate(self.card, network, self._device)
        add_voc_scores(evaluation, self._data.val, found)
        evaluation.details["objects_lost_to_shared_cells"] = self._lost
        evaluation.notes.append(self._note)
        return evaluation
