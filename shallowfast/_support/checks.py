"""Checks of parameters, with errors that name the parameter and what it may be."""

import math
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def is_integer(value: Any) -> bool:
    # Asking an abstract class is slow, so the usual type goes first.
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_missing(value: object) -> bool:
    is_itself = value == value  # False for NaN and NaT, and neither true nor false for pandas' NA
    return value is None or (is_itself is not True and is_itself is not np.True_)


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
    number = math.nan
    if type(value) is float:
        number = value
    elif is_integer(value) or (isinstance(value, Real) and not isinstance(value, bool)):
        with suppress(OverflowError):
            number = float(value)
    if not 0 <= number < math.inf or (positive and number == 0):
        kind = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be a finite, {kind} number, not {value!r}.")
    return number


def check_choice(name: str, value: T, choices: Collection[Any]) -> T:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def is_int8(precision: Any) -> bool:
    return check_choice("precision", precision, ("float32", "int8")) == "int8"


def check_pair(name: str, value: Any) -> tuple[int, int]:
    """Return ``(rows, columns)`` from one positive integer or two."""
    pair = tuple(value) if is_sequence(value) else (value, value)
    if len(pair) != 2 or not all(is_integer(entry) and 0 < entry < 2**31 for entry in pair):
        raise ValueError(f"{name} must be a positive integer or a pair of them, not {value!r}.")
    return int(pair[0]), int(pair[1])


def check_filter_sizes(filter_size: Any, stages: int) -> list[tuple[int, int]]:
    """Return each stage's ``(height, width)``."""
    if not is_sequence(filter_size):
        return [check_pair("filter_size", filter_size)] * stages
    # A stage of size 1 is far more likely to be half of an (h, w) pair.
    if len(filter_size) != stages or any(is_integer(size) and size == 1 for size in filter_size):
        pair = (
            tuple(filter_size)
            if len(filter_size) == 2 and all(map(is_integer, filter_size))
            else (3, 5)
        )
        raise ValueError(
            f"filter_size={filter_size!r} must have one entry for each of the {stages} stage(s). "
            f"For filters of {pair[0]}×{pair[1]} in every stage, write "
            f"filter_size={(pair,) * stages}."
        )
    return [check_pair("Each entry of filter_size", size) for size in filter_size]


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a generator seeded from whatever scikit-learn takes as ``random_state``."""
    from sklearn.utils import check_random_state

    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def check_window(name: str, window: Any) -> int:
    if check_integer(name, window, maximum=255) % 2 == 0:
        raise ValueError(f"{name} must be odd, so that it has a centre, not {window}.")
    return int(window)
