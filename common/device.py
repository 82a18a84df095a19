"""Choosing the device and precision, and getting the most out of them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

import torch

from common.errors import UserError
from common.settings.kinds import Precision

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    name = f"cuda:{name}" if name.isdigit() else name
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:  # Each of torchrun's processes has a GPU of its own.
        if name.startswith("cuda:"):
            raise UserError("Under torchrun, choose the GPUs with CUDA_VISIBLE_DEVICES, and not with --device.")
        name = {"cuda": f"cuda:{os.environ.get('LOCAL_RANK', 0)}", "mps": "cpu"}.get(name, name)
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name in gpus or (name == "cuda" and gpus):
        return torch.device("cuda:0" if name == "cuda" else name)
    present = ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    raise UserError(f'This machine has no device "{name}". Use --device with one of: auto, {", ".join(present)}.')


def choose_precision(device_type: str, native_bf16: bool) -> Precision:
    """The fastest safe training precision. Emulated bf16 is slower than fp32, and fp16 needs a loss scaler."""
    if device_type == "cuda":
        return "bf16" if native_bf16 else "fp16"
    return "bf16" if device_type == "cpu" and native_bf16 else "fp32"


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def training_precision(device: torch.device, chosen: Precision | Literal["auto"]) -> Precision:
    return choose_precision(device.type, has_native_bf16(device)) if chosen == "auto" else chosen


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an error class for it."""
    words = "out of memory", "can't allocate memory", "not enough memory"
    return isinstance(error, torch.OutOfMemoryError) or any(part in str(error) for part in words)


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    # CUDA graphs cannot capture autocast's cache of weights.
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device.type, dtype, enabled=precision != "fp32", cache_enabled=False)


def tune_for_training(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    elif device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel at once, so each step would fault all its activations in again.
        mmap_max, trim_threshold = -4, -1
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


@contextmanager
def without_autotuning() -> Iterator[None]:
    """cuDNN times its kernels anew for each shape and thread, which a validation's tiles never earn back."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def to_unit_range(pixels: torch.Tensor) -> torch.Tensor:
    """A batch of uint8 `[N, H, W, C]` as every network takes it: `[N, C, H, W]` in 0..1, channels last in memory."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)
