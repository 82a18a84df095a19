"""How much memory a training step takes, and the batch size that follows from it."""

import copy
import gc

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from common.device import DTYPES
from common.settings.kinds import Precision
from common.training.task import Task

GIB = 1 << 30
PROBE_BATCH = 2
_MOST_BATCH = 128
_LEAST_STEPS = 8
# Weights, gradients, Adam's two moments and the average, in fp32, and a copy in half precision.
_BYTES_A_WEIGHT = 22
# Gradients of activations, layers that autocast keeps in fp32, cuDNN's workspaces and the allocator's gaps.
_HEADROOM = 1.4
# fp32 tensors of the input's size that augmentation holds, and of the output's size that a loss does.
_INPUT_COPIES, _OUTPUT_COPIES = 6, 10
_RUNTIME_BYTES = GIB


def step_bytes(task: Task, device: torch.device, precision: Precision) -> tuple[float, float]:
    """A step's memory without any image, and that of each image, from the tensors that backward keeps.

    The network runs on shapes alone, so this takes no time and holds for any device.
    """
    with torch.random.fork_rng(devices=[]):
        batch = next(task.batches(np.random.default_rng(0), 0))
        shape = task.augment({name: value.to(device) for name, value in batch.items()})[0].shape[1:]
    frozen = set(map(id, task.frozen))
    hollow = {
        id(weight): nn.Parameter(weight.detach().to("meta"), id(weight) not in frozen)
        for weight in task.network.parameters()
    }
    network = copy.deepcopy(task.network, hollow).to("meta", DTYPES[precision]).train()
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        outputs = network(torch.empty(PROBE_BATCH, *shape, device="meta", dtype=DTYPES[precision]))
    for weight in network.parameters():
        kept.pop(weight.untyped_storage()._cdata, None)
    activations = sum(storage.nbytes() for storage in kept.values())
    losses = 4 * _OUTPUT_COPIES * sum(output.numel() for output in tree_leaves(outputs))
    weights = sum(weight.numel() for weight in network.parameters())
    per_image = (_HEADROOM * activations + losses) / PROBE_BATCH + 4 * _INPUT_COPIES * shape.numel()
    return _RUNTIME_BYTES + _BYTES_A_WEIGHT * weights, per_image


def batch_that_fits(task: Task, device: torch.device, precision: Precision, free_bytes: float) -> int:
    """The largest power of two that fits, and that leaves an epoch enough steps. `task` has batches of PROBE_BATCH."""
    fixed, per_image = step_bytes(task, device, precision)
    most = min((free_bytes - fixed) / per_image, task.batches_per_epoch * PROBE_BATCH / _LEAST_STEPS, _MOST_BATCH)
    return 1 << int(max(most, PROBE_BATCH)).bit_length() - 1


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else int(psutil.virtual_memory().available / 2)


def release_memory() -> None:
    """An earlier run's network and data hang in reference cycles, and would count as used."""
    gc.collect()
    torch.cuda.empty_cache()
