"""Correlation, alone and fused with the hash."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._data.filters import (
    NOT_STAGES,
    check_stages,
    code_dtype,
    finite_floats,
)
from shallowfast._data.images import check_images
from shallowfast._support.checks import is_int8
from shallowfast._support.memory import allocate, require_memory
from shallowfast._support.threads import thread_count
from shallowfast._support.types import Precision


def _responses(
    X: np.ndarray, filters: list[Any], separable: bool, n_jobs: int | None
) -> np.ndarray:
    stages = check_stages(filters, X.shape[3])
    n_bytes = X[..., 0].size * math.prod(banks.shape[1] for banks in stages) * 4
    require_memory(n_bytes, "The responses", "Pass fewer images per call.")
    return _core.correlate(X, stages, separable, thread_count(n_jobs))


def correlate(X: ArrayLike, filters: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
    """Correlate images with a bank of filters, as ``torch.conv2d(padding="same")`` does.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels)
    filters : array of shape (filters, channels, h, w)
        The images are padded with zeros. An even filter reaches further down and right.

    Returns
    -------
    float32 array of shape (n, filters, H, W)
    """
    return _responses(check_images(X).single_array("correlate"), [filters], False, n_jobs)


def separable_correlate(
    X: ArrayLike,
    columns: ArrayLike,
    rows: ArrayLike,
    mix: ArrayLike | None = None,
    *,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Correlate images with rank-one filters, in ``h + w`` steps per pixel and not ``h * w``.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels)
    columns : array of shape (filters, h) or (h,)
    rows : array of shape (filters, w) or (w,)
    mix : array of shape (filters, channels) or (channels,)
        The weight of each channel. Grey images need none.

    Returns
    -------
    float32 array of shape (n, filters, H, W)
        What `correlate` gives for the filters ``mix[f, c] * columns[f, i] * rows[f, j]``.
    """
    X = check_images(X).single_array("separable_correlate")
    if mix is None and X.shape[3] > 1:
        raise ValueError(f"The images have {X.shape[3]} channels, so mix must give their weights.")
    named = {"mix": [1] if mix is None else mix, "columns": columns, "rows": rows}
    mix, columns, rows = (np.atleast_2d(finite_floats(name, x)) for name, x in named.items())
    if (
        max(mix.ndim, columns.ndim, rows.ndim) > 2
        or len({len(mix), len(columns), len(rows)} - {1}) > 1
    ):
        raise ValueError("columns, rows and mix must each have one row, or one for each filter.")
    planes, mix = columns[:, None, :, None] * rows[:, None, None, :], mix[:, :, None, None]
    if X.shape[3] == 1:
        return _responses(X, [mix * planes], True, n_jobs)
    # Mixing is a stage of its own, so that the rows are filtered once and not in each channel.
    banks = planes if len(mix) == 1 or len(planes) == 1 else planes[:, None]
    return _responses(X, [mix, banks], True, n_jobs)


def hash_codes(
    X: ArrayLike,
    filters: Sequence[ArrayLike],
    *,
    separable: bool = False,
    precision: Precision = "float32",
    n_jobs: int | None = None,
) -> np.ndarray:
    """Run images through stages of filters, and pack the signs of the last stage into codes.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels)
    filters : list of arrays of shape (filters, channels, h, w)
        One per stage. A stage after the first has one channel and filters each map alone; with
        shape (maps, filters, 1, h, w) it has a bank for each map. The last has up to 16 filters.
    separable : bool
        Use the separable kernel. Every filter must then be of rank one.
    precision : {"float32", "int8"}
        ``"int8"`` rounds the pixels and weights of dense filters that sum to zero in each channel.

    Returns
    -------
    uint8 or uint16 array of shape (n, maps, H, W)
        A bit is "response > 0", and the last stage's first filter is the most significant.
        With symmetric or integer filters, a response within rounding of zero counts as zero.
    """
    X = check_images(X).single_array("hash_codes")
    if not isinstance(filters, list | tuple) or not filters:
        raise ValueError(NOT_STAGES)
    stages = check_stages(filters, X.shape[3])
    maps = math.prod(banks.shape[1] for banks in stages[:-1])
    codes = allocate((len(X), maps, *X.shape[1:3]), code_dtype(stages[-1].shape[1]), "The codes")
    _core.encode(X, stages, bool(separable), is_int8(precision), True, codes, thread_count(n_jobs))
    return codes
