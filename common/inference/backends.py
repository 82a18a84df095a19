"""What runs a network. Each back end takes uint8 `[N, H, W, C]` tiles and returns the network's fp32 output."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from common.device import autocast, is_out_of_memory, to_unit_range
from common.errors import UserError, require
from common.settings.kinds import Precision
from common.threads import cpu_cores


class Backend:
    name: str
    workers = 1
    """How many calls are worth running at once."""
    batch_pixels = 0
    """The pixels of a batch that keep it busy; 0 for one tile at a time."""
    fixed_side: int | None = None
    """The only tile size that an exported model takes."""

    def __call__(self, tiles: np.ndarray) -> Tensor:
        raise NotImplementedError


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, network: nn.Module, device: torch.device, precision: Precision = "fp32") -> None:
        self._network = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._device, self._precision = device, precision
        self.batch_pixels = 512 * 512 if device.type == "cpu" else 2 * 1024 * 1024
        # A second caller prepares and unpacks tiles while the first one's batch is on the GPU.
        self.workers = 2 if device.type == "cuda" else 1

    def __call__(self, tiles: np.ndarray) -> Tensor:
        try:
            with torch.no_grad(), autocast(self._device, self._precision):
                output: Tensor = self._network(to_unit_range(torch.from_numpy(tiles).to(self._device)))
                return output.float()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(tiles) == 1:
            raise UserError(f"The {self._device.type} device ran out of memory on one tile. Lower --tile-size.")
        return torch.cat([self(half) for half in np.array_split(tiles, 2)])


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, model: Any, precision: Precision = "fp32", streams: bool = True) -> None:
        openvino = require("openvino", "export")
        self.fixed_side = _fixed(model.input().partial_shape[2])
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        # Tiles side by side use the cores better than one tile on all of them, but each holds its own activations.
        self.workers = min(cpu_cores(), 4) if streams else 1
        options = {
            "NUM_STREAMS": self.workers,
            "INFERENCE_NUM_THREADS": cpu_cores(),
            # Left alone, OpenVINO would pick bf16 on recent CPUs.
            "INFERENCE_PRECISION_HINT": {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}[precision],
        }
        self._compiled = openvino.Core().compile_model(steps.build(), "CPU", options)
        self._local = threading.local()

    def __call__(self, tiles: np.ndarray) -> Tensor:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        # Only asynchronous requests are spread over the streams.
        self._local.request.start_async(tiles, share_inputs=True)
        self._local.request.wait()
        return torch.from_numpy(self._local.request.get_output_tensor().data.copy())


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, path: Path, device: torch.device) -> None:
        runtime = require("onnxruntime", "export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = cpu_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The reader needs the cores too.
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
        self.session = runtime.InferenceSession(path, options, providers=providers)
        self._input = self.session.get_inputs()[0]
        self.fixed_side = self._input.shape[2] if isinstance(self._input.shape[2], int) else None

    def __call__(self, tiles: np.ndarray) -> Tensor:
        images = np.divide(tiles.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")
        return torch.from_numpy(self.session.run(None, {self._input.name: images})[0])


def _fixed(dimension: Any) -> int | None:
    return int(dimension.get_length()) if dimension.is_static else None
