"""The proximal map of a weighted L1 norm."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._linalg.rows import real_array, working_dtype
from shallowfast._support.checks import check_number
from shallowfast._support.threads import thread_count

BAD_WEIGHTS = "weights must be finite and not negative."


def soft_threshold(
    x: ArrayLike,
    threshold: float,
    weights: ArrayLike | None = None,
    *,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return ``sign(x) * max(abs(x) - threshold * weights, 0)``, in one pass over memory.

    Parameters
    ----------
    x : array of any shape
        NaN stays NaN.
    threshold : float
    weights : array that broadcasts to ``x``, optional
        Finite and not negative. They are checked in the same pass, so ``out`` may have been
        written by the time that they are refused.
    out : C-contiguous array of the result's shape and type, optional
        It may be ``x`` itself.
    n_jobs : int, optional

    Returns
    -------
    ndarray of the shape of ``x``
        float32 if that holds the type of ``x`` exactly, else float64.
    """
    given, threshold = real_array("x", x), check_number("threshold", threshold)
    if weights is None and out is None and not given.flags.c_contiguous:
        order = np.argsort(-np.abs(given.strides), kind="stable")
        if (np.diff(order) < 0).any():  # As NumPy does, keep the order in memory.
            shrunk = soft_threshold(given.transpose(order), threshold, n_jobs=n_jobs)
            return shrunk.transpose(np.argsort(order))
    values = given.astype(working_dtype(given), "C", copy=not given.flags.aligned)
    pattern = None if weights is None else _repeating_pattern(weights, values)
    if out is None:
        out = np.empty_like(values) if values is given else values
    else:
        _check_out(out, values)
        values, pattern = _apart_from(out, values), _apart_from(out, pattern)
    # Counting the cores takes longer than a small array does.
    threads = 1 if n_jobs is None and values.size < 2**18 else thread_count(n_jobs)
    if not _core.soft_threshold(values, threshold, pattern, out, threads):
        raise ValueError(BAD_WEIGHTS)
    return out


def _repeating_pattern(weights: ArrayLike, x: np.ndarray) -> np.ndarray:
    """Return weights that, repeated end to end, match ``x`` in memory order."""
    array = real_array("weights", weights)
    if array.shape == x.shape and array.dtype == x.dtype and array.flags.carray:
        return array
    if array.shape != x.shape:
        try:
            array = np.broadcast_to(array, x.shape)
        except ValueError:
            raise ValueError(
                f"weights of shape {array.shape} do not broadcast to x of shape {x.shape}."
            ) from None
        while array.ndim and array.size > 4096 and array.strides[0] == 0:
            repeats = -(-4096 // array[0].size)
            if repeats > 1 or array.ndim == 1:
                array = array[:repeats]  # a short pattern would leave the vectors half empty
                break
            array = array[0]
    with np.errstate(over="ignore"):  # the kernel refuses infinity
        return np.require(array, x.dtype, ["A", "C"])


def _check_out(out: np.ndarray, x: np.ndarray) -> None:
    matches = isinstance(out, np.ndarray) and (out.shape, out.dtype) == (x.shape, x.dtype)
    if not (matches and out.flags.carray):
        raise ValueError(
            f"out must be a writable, aligned, C-contiguous {x.dtype} array of shape {x.shape}."
        )


def _apart_from(out: np.ndarray, source: Any) -> Any:
    overlaps = source is not None and source is not out and np.may_share_memory(out, source)
    return np.copy(source) if overlaps else source
