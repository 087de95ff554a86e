"""Runs the pieces of a large job on several cores. Kernels release the GIL, so plain threads do."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_MOST = 8  # Beyond this the jobs here wait for memory, not for cores.


def thread_count() -> int:
    """As many as torch may use, which is one in a DataLoader worker. Without torch, OMP_NUM_THREADS or all."""
    if (torch := sys.modules.get("torch")) is not None:
        return min(torch.get_num_threads(), _MOST)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(int(asked), 1) if asked.isdecimal() else cores, _MOST)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST - 1, "anchorbox")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child inherits the pool, but none of its threads.


def in_parallel[P, R](function: Callable[[P], R], pieces: Iterable[P], *, worthwhile: bool = True) -> list[R]:
    """`function` of each piece, in order. The caller works too, so a busy pool delays nothing."""
    if not worthwhile:
        return list(map(function, pieces))
    left, results = list(enumerate(pieces))[::-1], {}

    def work() -> None:
        while True:
            try:
                place, piece = left.pop()
            except IndexError:
                return
            results[place] = function(piece)

    helpers = [_pool().submit(work) for _ in range(min(thread_count(), len(left)) - 1)]
    try:
        work()
    finally:
        left.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[place] for place in range(len(results))]


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
