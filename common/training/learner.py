"""One optimizer step, with its precision, CUDA graph, clipping and average of weights."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from common import team
from common.device import autocast, training_precision
from common.errors import first_line
from common.settings.training import TrainSettings
from common.training.depthwise import speed_up_depthwise
from common.training.graphs import Pass, capture_network, capture_pass
from common.training.task import Batch, Task


class Learner:
    def __init__(self, task: Task, settings: TrainSettings, device: torch.device) -> None:
        self._task, self._settings, self._device = task, settings, device
        self.precision = training_precision(device, settings.precision)
        if team.size() > 1:  # Machines may hold different files of starting weights.
            task.network.load_state_dict(
                team.from_leader(lambda: tree_map_only(Tensor, Tensor.cpu, task.network.state_dict()))
            )
        self.network = task.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.averaged: nn.Module = copy.deepcopy(self.network).eval().requires_grad_(False)
        if (device.type, self.precision) == ("cpu", "bf16"):
            speed_up_depthwise(self.network, torch.bfloat16)
        for parameter in task.frozen if settings.weights else []:
            parameter.requires_grad_(False)
        self.optimizer = build_optimizer(self.network, task.backbone if settings.weights else [], settings)
        self._parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self._live, self._mean = _real_tensors(self.network), _real_tensors(self.averaged)
        self._updates = 0
        self._forward: Callable[[Tensor], Any] = self.network
        self._pass: Pass = self._eager_pass
        self.graphed = False
        self._parallel: DistributedDataParallel | None = None
        graphs = settings.cuda_graph and device.type == "cuda"
        if graphs and not settings.compile:
            self._capture()
        # DistributedDataParallel's hooks cannot live in a graph, so then `step` averages the gradients itself.
        if team.size() > 1 and not self.graphed:
            self._parallel = DistributedDataParallel(self.network, broadcast_buffers=False, find_unused_parameters=True)
            self._forward = self._parallel
        if settings.compile:
            replayed = graphs and settings.accumulate == team.size() == 1
            self._forward = torch.compile(self._forward, mode="reduce-overhead" if replayed else None)

    def to_device(self, batch: Batch) -> Batch:
        if self._device.type == "cuda":
            batch = {name: value if value.is_cuda else value.pin_memory() for name, value in batch.items()}
        return {name: value.to(self._device, non_blocking=self._device.type == "cuda") for name, value in batch.items()}

    def backward(self, batch: Batch, share: float, last: bool = True) -> Tensor:
        """Add `share` of this batch's gradient. The loss stays on the device, so the host does not wait."""
        with self._parallel.no_sync() if self._parallel and not last else nullcontext():
            return self._pass(self.to_device(batch), share)

    def _eager_pass(self, batch: Batch, share: float | Tensor) -> Tensor:
        images, targets = self._task.augment(batch)
        with autocast(self._device, self.precision):
            outputs = self._forward(images.contiguous(memory_format=torch.channels_last))
        loss = self._task.loss(tree_map_only(Tensor, Tensor.float, outputs), targets)
        self._scaler.scale(loss * share).backward()
        return loss.detach()

    def step(self, rate_factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor
        if self._parallel is None:
            team.average([parameter.grad for parameter in self._parameters if parameter.grad is not None])
        if self._settings.clip_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=self._device.type != "mps")
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad(set_to_none=not self.graphed)
        self._updates += 1
        # The window grows with the run, so the average of a short one is not mostly its random start.
        decay = min(self._settings.average_decay, self._updates / (self._updates + 15))
        with torch.no_grad():
            torch._foreach_lerp_(self._mean, self._live, 1 - decay)

    def share_statistics(self) -> None:
        """Each process's batch norms have seen only its own images."""
        networks = self.network, self.averaged
        team.average([value for own in networks for name, value in own.named_buffers() if ".running_" in name])

    def is_finite(self) -> bool:
        return bool(torch.stack([tensor.sum() for tensor in self._mean]).isfinite().all())

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"updates": self._updates}

    def load_state_dict(self, state: dict[str, Any], averaged: dict[str, Tensor]) -> None:
        self.averaged.load_state_dict(averaged)
        self._updates = state["updates"]
        for name, part in self._parts().items():
            if state[name]:  # A run that moves from a CPU to a T4 has no scaler state.
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer, "scaler": self._scaler}

    def _capture(self) -> None:
        """Replay passes as CUDA graphs, since small networks wait on kernel launches."""
        batch = self.to_device(next(self._task.batches(np.random.default_rng(0), 0)))
        before = copy.deepcopy(self.network.state_dict())
        # Without gradients of their own, parameters would adopt the graph's buffers, which each replay overwrites.
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)
        stream = torch.cuda.current_stream()
        try:
            if self._task.fixed_shapes:
                self._pass = capture_pass(self._pass, batch)
            else:
                images = self._task.augment(batch)[0].contiguous(memory_format=torch.channels_last)
                with autocast(self._device, self.precision):
                    self._forward = capture_network(self.network, images)
            self.graphed = True
        except RuntimeError as error:
            torch.cuda.set_stream(stream)  # A failed capture leaves its own stream current.
            torch.cuda.synchronize()
            print(f"Training without a CUDA graph, which could not be captured: {first_line(error)}.")
        # Undo what the warm-up passes did to the gradients and the batch norms' statistics.
        self.graphed = bool(team.mean(self.graphed))  # One's graph makes all average their gradients alike.
        self.optimizer.zero_grad(set_to_none=not self.graphed)
        self.network.load_state_dict(before)


def build_optimizer(network: nn.Module, backbone: list[nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
    slow = set(map(id, backbone))
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        rate = settings.lr * (settings.backbone_lr_factor if id(parameter) in slow else 1)
        if rate == 0:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            members.setdefault((rate, settings.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    groups = [
        {"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in sorted(members.items(), key=lambda item: item[0], reverse=True)
    ]
    if settings.optimizer == "sgd":
        nesterov = settings.nesterov and settings.momentum > 0
        sgd = torch.optim.SGD(groups, momentum=settings.momentum, nesterov=nesterov, fused=True)
        # If the loss scaler skipped its first step, the fused kernel would go on from uninitialised memory.
        for parameter in chain.from_iterable(members.values()):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, betas=(settings.momentum, 0.999), fused=True)


def _real_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
