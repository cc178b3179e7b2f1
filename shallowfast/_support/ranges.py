"""Cutting a range into parts. The cuts ignore the number of threads, so that rounding does too."""

from typing import TypeVar

import numpy as np

Items = TypeVar("Items", range, list, np.ndarray)


def even_slices(count: int, max_size: int) -> list[slice]:
    """Cut ``range(count)`` into the fewest slices of at most ``max_size``, of nearly equal size."""
    parts = -(-count // max(max_size, 1))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def split(items: Items, max_size: int, *, even: bool = True) -> list[Items]:
    """Cut items as `even_slices` does or, without ``even``, after every ``max_size`` of them."""
    if even:
        return [items[part] for part in even_slices(len(items), max_size)]
    return [items[start : start + max_size] for start in range(0, len(items), max_size)]
