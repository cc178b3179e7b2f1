"""Holding BLAS at one thread, safely for callers on several threads.

Some libraries have one limit for the process, and others (MKL, and OpenBLAS on OpenMP) one for each
thread. The first kind is lowered by the first block to start, and restored by the last to end.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import threadpoolctl


class _Limit(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], Any]


_Saved = list[tuple[_Limit, int]]

_lock = threading.Lock()
_holders: list[int] = []  # the thread of each open block
_saved: _Saved = []  # the process-wide limits from before the first of them


@functools.cache
def _limits() -> tuple[list[_Limit], list[_Limit]]:
    """Return the limits that are process-wide, and those that are per thread."""
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found)

    process_wide, per_thread = [], []
    for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        limit, name = _Limit(library.get_num_threads, library.set_num_threads), library.internal_api
        if name == "mkl" or (name == "openblas" and library.threading_layer == "openmp"):
            per_thread.append(limit)
            continue
        if name == "openblas":
            # threadpoolctl ignores every thread but the first that sets this limit, and blocks
            # start and end on any thread. So the library's own function is called.
            getter = next(x for x in library.check_symbols if hasattr(library.dynlib, x))
            limit = limit._replace(set=getattr(library.dynlib, getter.replace("_get_", "_set_")))
        process_wide.append(limit)
    return process_wide, per_thread


def _lower(limits: list[_Limit]) -> _Saved:
    saved = [(limit, limit.get()) for limit in limits]
    for limit in limits:
        limit.set(1)
    return saved


def _restore(saved: _Saved) -> None:
    while saved:
        limit, count = saved.pop()
        limit.set(count)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Run BLAS on one thread.

    Its idle threads spin and take cores from the kernels, and its rounding depends on their number.
    """
    (process_wide, per_thread), thread = _limits(), threading.get_ident()
    own = _lower(per_thread)
    with _lock:
        if not _holders:
            _saved.extend(_lower(process_wide))
        _holders.append(thread)
    try:
        yield
    finally:
        _restore(own)
        with _lock:
            _holders.remove(thread)
            if not _holders:
                _restore(_saved)


def _after_fork() -> None:
    """End the blocks of the threads that the child does not have."""
    _holders[:] = [thread for thread in _holders if thread == threading.get_ident()]
    if not _holders:
        _restore(_saved)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )
