"""Threads for work that Python drives and BLAS or Cython does without the GIL."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from shallowfast._support.blas import serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_MULTIPLY_ADDS_PER_THREAD = 2e7
_worker = threading.local()


def checkpoint() -> None:
    """End a long task whose caller has given up. On the main thread, let Ctrl-C through."""
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError


def map_tasks(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return ``task(item)`` for each item, with BLAS on one thread in each.

    A task that calls this again runs its own items in turn.
    """
    with serial_blas():
        if min(threads, len(items)) <= 1 or hasattr(_worker, "cancelled"):
            return _run_in_turn(task, items)
        cancelled, context = threading.Event(), contextvars.copy_context()

        def run(item: Item) -> Result:
            with serial_blas():  # again, since some libraries have a limit for each thread
                return context.copy().run(task, item)

        pool = ThreadPoolExecutor(
            threads, initializer=setattr, initargs=(_worker, "cancelled", cancelled)
        )
        try:
            return list(pool.map(run, items))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def _run_in_turn(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results = []
    for item in items:
        checkpoint()
        results.append(task(item))
    return results


def threads_for(multiply_adds: float, threads: int) -> int:
    """Return the number of threads worth starting for this much work at the speed of BLAS."""
    return max(1, min(threads, int(multiply_adds / _MIN_MULTIPLY_ADDS_PER_THREAD)))
