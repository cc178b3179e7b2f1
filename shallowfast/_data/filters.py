"""Checks of filter banks, and the type of the codes that they give."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shallowfast._support.checks import is_sequence

MAX_BITS = 16
MAX_FILTER_SIDE = 1024
NOT_STAGES = "filters must be a list with one array for each stage."


def finite_floats(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size == 0 or not float(np.abs(array).max()) < 1e30:
        raise ValueError(f"{name} must be finite real numbers, and not empty.")
    return np.require(array, np.float32, "A")


def check_stages(filters: Sequence[ArrayLike], channels: int) -> list[np.ndarray]:
    """Return each stage's filters as float32 ``(banks, filters, channels, height, width)``."""
    if not is_sequence(filters):
        raise ValueError(NOT_STAGES)
    stages: list[np.ndarray] = []
    maps = 1
    for stage in filters:
        banks = finite_floats("filters", stage)
        if banks.ndim not in (4, 5) or max(banks.shape[-2:]) > MAX_FILTER_SIDE:
            raise ValueError(
                "A stage's filters must be (filters, channels, height, width) with sides of at "
                f"most {MAX_FILTER_SIDE}, not of shape {banks.shape}."
            )
        banks = banks.reshape(-1, *banks.shape[-4:])
        if banks.shape[2] != channels:
            raise ValueError(
                f"The filters of stage {len(stages) + 1} have {banks.shape[2]} channel(s), but "
                f"their input has {channels}."
            )
        if len(banks) not in (1, maps):
            raise ValueError(
                f"Stage {len(stages) + 1} has {len(banks)} banks of filters for {maps} map(s). "
                "Give it one bank, or one for each map."
            )
        stages.append(banks)
        maps, channels = maps * banks.shape[1], 1
    return stages


def code_dtype(bits: int) -> np.dtype:
    if bits > MAX_BITS:
        raise ValueError(
            f"The last stage has {bits} filters, but a code has at most {MAX_BITS} bits. "
            "Put the larger number of filters in an earlier stage."
        )
    return np.dtype(np.uint8 if bits <= 8 else np.uint16)
