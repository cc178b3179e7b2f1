"""What this process may use: the instruction set, threads and memory."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np
import psutil
import threadpoolctl

from shallowfast import _core

T = TypeVar("T")

if forced_isa := os.environ.get("SHALLOWFAST_ISA"):
    _core.set_isa(forced_isa)


def instruction_set() -> str:
    """Return the code path in use: ``"baseline"`` (SSE2 or NEON), ``"avx2"`` or ``"avx512"``."""
    return _core.active_isa()


class _ThreadLimit(threadpoolctl.LibController):
    """Lets ``threadpoolctl.threadpool_limits`` set the default number of threads."""

    user_api = internal_api = "shallowfast"
    filename_prefixes = ("_core",)
    check_symbols = ("shallowfast_core",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return _default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a `threadpool_limits` block sets the old number again, which is no limit.
        _ThreadLimit.limit = None if num_threads == _allowed_threads() else num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(_ThreadLimit)

_usable_cores = functools.cache(joblib.cpu_count)  # heeds affinity and container quotas


def _allowed_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), _usable_cores())
    return _usable_cores()


def _default_threads() -> int:
    return _ThreadLimit.limit or _allowed_threads()


_owner_threads = contextvars.ContextVar("owner_threads", default=0)


def thread_count(n_jobs: int | None) -> int:
    """Turn ``n_jobs`` into a number of threads. None and -1 are all, -2 is all but one."""
    if owned := _owner_threads.get():
        return owned
    if n_jobs is None:
        return _default_threads()
    if not isinstance(n_jobs, int | Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return min(int(n_jobs), 1024) if n_jobs > 0 else max(1, _default_threads() + 1 + int(n_jobs))


@contextlib.contextmanager
def using_jobs(n_jobs: int | None) -> Iterator[None]:
    """Make every estimator called in the block follow its owner's ``n_jobs``, unless it is None."""
    token = _owner_threads.set(_owner_threads.get() if n_jobs is None else thread_count(n_jobs))
    try:
        yield
    finally:
        _owner_threads.reset(token)


def with_jobs(estimator: T, n_jobs: int | None) -> T:
    """Return the estimator as it is, or a shallow copy that follows its owner's ``n_jobs``."""
    if n_jobs is None:
        return estimator
    follower = object.__new__(type(estimator))
    vars(follower).update(vars(estimator), n_jobs=n_jobs)
    return follower


@functools.cache
def _blas_libraries() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded to be found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas_libraries().lib_controllers, counts, strict=True):
        library.set_num_threads(count)


class _SerialBlas:
    """Holds BLAS at one thread for as long as any Python thread asks for that."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.counts: list[int] = []  # of each library's threads, to go back to


_serial_blas = _SerialBlas()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Run BLAS on one thread.

    Its idle threads spin and take cores from the kernels, and its rounding depends on their number.
    """
    state = _serial_blas
    with state.lock:
        if state.holders == 0:
            state.counts = [x.get_num_threads() for x in _blas_libraries().lib_controllers]
            _set_blas_threads([1] * len(state.counts))
        state.holders += 1
    try:
        yield
    finally:
        with state.lock:
            state.holders -= 1
            if state.holders == 0:
                _set_blas_threads(state.counts)


def _reset_after_fork() -> None:
    _serial_blas.lock = threading.Lock()
    _usable_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def available_memory() -> int:
    """Return the bytes that can still be allocated, within a container's limit if there is one."""
    available = int(psutil.virtual_memory().available)
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = int(Path(path).read_text())
            available = min(available, limit - psutil.Process().memory_info().rss)
    return max(available, 0)


class NotEnoughMemoryError(MemoryError, ValueError):
    """The input asks for more memory than the machine has free. Raised before the work starts."""


def require_memory(n_bytes: float, what: str, alternative: str) -> None:
    """Refuse work that needs more memory than is free, naming its size and the alternative."""
    # Asking the system takes longer than a small call does.
    if n_bytes > 2**26 and n_bytes > (available := available_memory()):
        raise NotEnoughMemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB of memory "
            f"is free. {alternative}"
        )


def allocate(shape: tuple[int, ...], dtype: Any, what: str) -> np.ndarray:
    """Return an empty array, or refuse at once if it cannot fit in memory."""
    require_memory(math.prod(shape) * np.dtype(dtype).itemsize, what, "Pass fewer images a call.")
    return np.empty(shape, dtype)
