"""Running a network with torch, on any device."""

import numpy as np
import torch
from torch import Tensor, nn

from common.device import autocast, has_native_bf16, is_out_of_memory, to_unit_range
from common.errors import UserError
from common.inference.backends import CPU_BATCH_PIXELS, Backend, Wanted
from common.settings.kinds import Precision


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, network: nn.Module, device: torch.device, precision: Wanted = "fp32") -> None:
        self._network = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        if precision == "native_bf16":
            precision = "bf16" if device.type == "cpu" and has_native_bf16(device) else "fp32"
        self._device = device
        self.precision: Precision = precision
        self.batch_pixels = CPU_BATCH_PIXELS if device.type == "cpu" else 2 * 1024 * 1024
        # A second caller prepares and unpacks tiles while the first one's batch is on the GPU.
        self.workers = 2 if device.type == "cuda" else 1

    def __call__(self, tiles: np.ndarray) -> Tensor:
        try:
            with torch.no_grad(), autocast(self._device, self.precision):
                output: Tensor = self._network(to_unit_range(torch.from_numpy(tiles).to(self._device)))
                return output.float()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(tiles) == 1:
            raise UserError(f"The {self._device.type} device ran out of memory on one tile. Lower --tile-size.")
        return torch.cat([self(half) for half in np.array_split(tiles, 2)])
