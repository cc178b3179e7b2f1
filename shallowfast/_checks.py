"""Checks of parameters, with errors that name the parameter and what it may be."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def check_integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    if not is_integer(value) or not minimum <= value <= maximum:
        bounds = f"of at least {minimum}"
        if maximum < 2**31 - 1 or (is_integer(value) and value > maximum):
            bounds = f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, *, positive: bool = False) -> float:
    """Return a finite number that is not negative and, if ``positive``, not zero."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= number < math.inf or (positive and number == 0):
        kind = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be a finite, {kind} number, not {value!r}.")
    return number


def check_choice(name: str, value: T, choices: Collection[Any]) -> T:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_pair(name: str, value: Any) -> tuple[int, int]:
    """Return ``(rows, columns)`` from one positive integer or two."""
    pair = tuple(value) if is_sequence(value) else (value, value)
    if len(pair) != 2 or not all(is_integer(entry) and 0 < entry < 2**31 for entry in pair):
        raise ValueError(f"{name} must be a positive integer or a pair of them, not {value!r}.")
    return int(pair[0]), int(pair[1])
