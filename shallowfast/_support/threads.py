"""How many threads the kernels use, and the instruction set that they run on."""

import contextvars
import functools
import math
import os
from numbers import Integral

import threadpoolctl

from shallowfast import _core
from shallowfast._support import cgroups

MAX_THREADS = 1024

if forced_isa := os.environ.get("SHALLOWFAST_ISA"):
    _core.set_isa(forced_isa)


def instruction_set() -> str:
    """Return the code path in use: ``"baseline"`` (SSE2 or NEON), ``"avx2"`` or ``"avx512"``."""
    return _core.active_isa()


@functools.cache
def _allowed_threads() -> int:
    """Return the cores that the process may use, within its CPU quota and ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    limit = int(requested) if requested.isdecimal() else 0
    return math.ceil(min(cores or 1, cgroups.cpu_quota(), limit or math.inf))


if hasattr(os, "register_at_fork"):  # A child is often pinned to cores of its own.
    os.register_at_fork(after_in_child=_allowed_threads.cache_clear)


class _ThreadLimit(threadpoolctl.LibController):
    """Lets ``threadpoolctl.threadpool_limits`` set the default number of threads."""

    user_api = internal_api = "shallowfast"
    filename_prefixes = ("_core",)
    check_symbols = ("shallowfast_core",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return _ThreadLimit.limit or _allowed_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a `threadpool_limits` block sets the old number again, which is no limit.
        _ThreadLimit.limit = None if num_threads == _allowed_threads() else num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(_ThreadLimit)

_owner_threads = contextvars.ContextVar("owner_threads", default=0)


def thread_count(n_jobs: int | None) -> int:
    """Turn ``n_jobs`` into a number of threads. None and -1 are all, -2 is all but one."""
    if owned := _owner_threads.get():
        return owned
    if n_jobs is None:
        return _ThreadLimit.limit or _allowed_threads()
    if not isinstance(n_jobs, int | Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    if n_jobs < 0:
        return max(1, thread_count(None) + 1 + int(n_jobs))
    return min(int(n_jobs), MAX_THREADS)


class using_jobs:
    """Make every estimator called in the block follow its owner's ``n_jobs``, unless it is None."""

    def __init__(self, n_jobs: int | None) -> None:
        self._threads = _owner_threads.get() if n_jobs is None else thread_count(n_jobs)

    def __enter__(self) -> None:
        self._token = _owner_threads.set(self._threads)

    def __exit__(self, *error: object) -> None:
        _owner_threads.reset(self._token)
