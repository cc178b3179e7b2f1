"""Refusing work that cannot fit in memory, before it starts."""

import math

import numpy as np
from numpy.typing import DTypeLike

from shallowfast._support import cgroups


def available_memory() -> int:
    """Return the bytes that can still be allocated, within any limit of a container or a job."""
    import psutil

    return int(min(psutil.virtual_memory().available, cgroups.free_memory()))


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


def allocate(shape: tuple[int, ...], dtype: DTypeLike, what: str) -> np.ndarray:
    """Return an empty array, or refuse at once if it cannot fit in memory."""
    require_memory(math.prod(shape) * np.dtype(dtype).itemsize, what, "Pass fewer images.")
    return np.empty(shape, dtype)
