"""What runs a network. Each back end takes uint8 `[N, H, W, C]` tiles and returns the network's fp32 output."""

import threading
from pathlib import Path
from typing import Any, Literal

import numpy as np

from common.card import ModelCard
from common.errors import require
from common.inference.arrays import Array
from common.settings.kinds import Precision
from common.threads import cpu_cores

CPU_BATCH_PIXELS = 512 * 512
Wanted = Precision | Literal["native_bf16"]
"""The last is bf16 on a CPU that has it, and fp32 elsewhere."""


def wanted_precision(card: ModelCard, chosen: Precision | Literal["auto"] = "auto") -> Wanted:
    """By default, reduced precision is only for the networks whose results it was measured to leave alone."""
    if chosen != "auto":
        return chosen
    measured = card.task == "sar_classification" or card.architecture.get("decoder") == "segformer"
    return "native_bf16" if measured and card.model.startswith("convnext_tiny") else "fp32"


class Backend:
    name: str
    workers = 1
    """How many calls are worth running at once."""
    batch_pixels = 0
    """The pixels of a batch that keep it busy; 0 for one tile at a time."""
    fixed_side: int | None = None
    """The only tile size that an exported model takes."""

    def __call__(self, tiles: np.ndarray) -> Array:
        raise NotImplementedError


class OpenVinoBackend(Backend):
    name = "openvino"
    # OpenVINO sets up its link to numpy at the first use, and two threads that do so at once block each other for good.
    _binding = threading.Lock()

    def __init__(self, model: Any, precision: Wanted = "fp32", streams: bool = True) -> None:
        openvino = require("openvino", "export")
        self.fixed_side = _fixed(model.input().partial_shape[2])
        self.batch_pixels = 0 if _fixed(model.input().partial_shape[0]) else CPU_BATCH_PIXELS
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        # Tiles side by side use the cores better than one tile on all of them, but each holds its own activations.
        self.workers = min(cpu_cores(), 4) if streams else 1
        core = openvino.Core()
        if precision == "native_bf16":
            precision = "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "fp32"
        options = {
            "NUM_STREAMS": self.workers,
            "INFERENCE_NUM_THREADS": cpu_cores(),
            "ENABLE_CPU_PINNING": False,  # Every process would take the same first cores.
            # Left alone, OpenVINO would pick bf16 on recent CPUs.
            "INFERENCE_PRECISION_HINT": {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}[precision],
        }
        self._compiled = core.compile_model(steps.build(), "CPU", options)
        self._local = threading.local()

    def __call__(self, tiles: np.ndarray) -> Array:
        with self._binding:
            if not hasattr(self._local, "request"):
                self._local.request = self._compiled.create_infer_request()
            # Only asynchronous requests are spread over the streams.
            self._local.request.start_async(tiles, share_inputs=True)
        self._local.request.wait()
        with self._binding:
            return self._local.request.get_output_tensor().data.copy()


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu") -> None:
        runtime = require("onnxruntime", "export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = cpu_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The reader needs the cores too.
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.startswith("cuda:") and "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(device.removeprefix("cuda:"))}))
        self.session = runtime.InferenceSession(path, options, providers=providers)
        self._input = self.session.get_inputs()[0]
        self.fixed_side = self._input.shape[2] if isinstance(self._input.shape[2], int) else None

    def __call__(self, tiles: np.ndarray) -> Array:
        images = np.divide(tiles.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")
        return self.session.run(None, {self._input.name: images})[0]


def _fixed(dimension: Any) -> int | None:
    return int(dimension.get_length()) if dimension.is_static else None
