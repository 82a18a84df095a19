"""Overlapping work with threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def cpu_cores() -> int:
    """This process's share of them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def is_first_process() -> bool:
    """Of those that torchrun started, if it did."""
    return os.environ.get("RANK", "0") == "0"


def ordered_map(work: Callable[[A], B], items: Iterable[A], workers: int, ahead: int = 1) -> Generator[B, None, None]:
    """`map` on threads. It holds at most `workers + ahead` results."""
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch(items: Iterable[A], ahead: int = 2) -> Generator[A, None, None]:
    """Run an iterator on another thread, a few items ahead of its consumer."""
    iterator = iter(items)
    end: Any = object()
    for item in ordered_map(lambda _: next(iterator, end), repeat(None), workers=1, ahead=ahead):
        if item is end:
            return
        yield item
