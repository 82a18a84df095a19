"""The processes that torchrun starts, working as one. A process on its own is a team of one, and needs no set-up."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from common.errors import UserError, first_line

if TYPE_CHECKING:  # A process on its own may never need torch, which is slow to import.
    from torch import Tensor

T = TypeVar("T")
# The others wait while one machine decodes its data, or maps a scene far larger than theirs.
_PATIENCE = timedelta(hours=12)
_rank, _size = 0, 1


def join() -> None:
    """From here on, only the leader prints."""
    global _rank, _size
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and size() == 1:
        from torch import cuda, distributed

        # Host values go over gloo, so that agreeing on them never waits for a GPU.
        with_nccl = cuda.is_available() and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo", timeout=_PATIENCE)
        _rank, _size = distributed.get_rank(), distributed.get_world_size()
        if not with_nccl:  # After a failure, NCCL would wait for the others, and they for it.
            atexit.register(distributed.destroy_process_group)
        if not leads():
            sys.stdout = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115, PTH123


def size() -> int:
    return _size


def rank() -> int:
    return _rank


def leads() -> bool:
    """The leader is the one process that writes a run's files."""
    return rank() == 0


def mine(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: size()]


def gather(own: Iterable[T]) -> list[T]:
    """Everyone's results for `mine(items)`, in the order of the items."""
    parts = _exchange(lambda: list(own))
    return [parts[index % size()][index // size()] for index in range(sum(map(len, parts)))]


def from_leader(work: Callable[[], T]) -> T:
    """The leader does the work, and all get its result."""
    result: T = _exchange(work if leads() else lambda: None)[0]
    return result


def _exchange(work: Callable[[], Any]) -> list[Any]:
    """Each one's result. One's mistake stops them all, and none is left waiting."""
    if size() == 1:
        return [work()]
    outcome: tuple[Any, str | None]
    try:
        outcome = work(), None
    except (UserError, OSError) as error:
        outcome = None, str(error)
    outcomes: list[Any] = [None] * size()
    with _together() as torch:
        torch.distributed.all_gather_object(outcomes, outcome)
    for _, message in outcomes:
        if message is not None:
            raise UserError(message) if leads() else SystemExit(2)
    return [result for result, _ in outcomes]


def deal(batches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """This process's rows of an order that all have drawn alike. Each gets as many, and its own draws from here on."""
    if size() > 1:
        rng.bit_generator.state = np.random.PCG64([int(rng.integers(2**63)), rank()]).state
    return batches[np.resize(np.arange(len(batches)), (-(-len(batches) // size()), size()))[:, rank()]]


def average(tensors: Sequence["Tensor"]) -> None:
    """Replace each tensor with its mean over the team."""
    if size() > 1 and tensors:
        with _together() as torch:
            torch.distributed.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, part in zip(tensors, flat.div_(size()).split([item.numel() for item in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def mean(value: float) -> float:
    """The same number on every process, so that all decide alike."""
    if size() == 1:
        return value
    with _together() as torch:
        average([shared := torch.tensor([value], dtype=torch.float64)])
    return float(shared)


@contextmanager
def _together() -> Iterator[Any]:
    """Gives torch, for a step that all take."""
    import torch

    try:
        yield torch
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise UserError(
            f"Another process of this run has stopped or cannot be reached ({first_line(error)})."
        ) from error
