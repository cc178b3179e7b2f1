"""Pooling and resampling, laid out as weighted windows for the kernel."""

import functools
from typing import Any, NamedTuple

import numpy as np

from shallowfast import _core
from shallowfast._support.checks import check_number, check_pair, is_sequence

POOLINGS = ("mean", "max", "gaussian")
# A Gaussian window's deviation and reach, in units of the distance between windows.
_DEVIATION, _REACH = 0.5, 1.5
# Products of maps cost so much that their windows, "trimmed", end sooner.
_TRIMMED_REACH = 1.25


class Windows(NamedTuple):
    """Windows of one length along an axis."""

    starts: np.ndarray
    weights: np.ndarray  # (windows, length)


Level = tuple[Windows, Windows]


@functools.lru_cache(maxsize=256)
def _windows(length: int, count: int, pooling: str, center_bias: float | None) -> Windows:
    centres = (np.arange(count) + 0.5) / count
    if pooling in ("gaussian", "trimmed"):
        spacing = length / count
        size = min(length, int(np.ceil(2 * _REACH * spacing)))
        starts = np.clip(np.floor(centres * length - size / 2 + 0.5), 0, length - size)
        distances = starts[:, None] + np.arange(size) + 0.5 - centres[:, None] * length
        weights = np.exp(-0.5 * (distances / (_DEVIATION * spacing)) ** 2)
        if pooling == "trimmed":
            weights[np.abs(distances) > _TRIMMED_REACH * spacing + 1e-9] = 0
    elif pooling == "area":
        # Coverage by a box of at least one pixel: averaging to shrink, interpolation to enlarge.
        box = max(length / count, 1)
        size, lefts = min(length, int(np.ceil(box)) + 1), centres[:, None] * length - box / 2
        starts = np.clip(np.floor(lefts[:, 0]), 0, length - size)
        pixels = starts[:, None] + np.arange(size)
        weights = (np.minimum(pixels + 1, lefts + box) - np.maximum(pixels, lefts)).clip(0)
    else:
        starts, weights = (
            np.arange(count) * (length // count),
            np.ones((count, -(-length // count))),
        )
    if pooling != "max":
        weights /= weights.sum(axis=1, keepdims=True)
    if center_bias is not None:
        weights *= np.exp(-0.5 * ((centres[:, None] - 0.5) / max(center_bias, 1e-100)) ** 2)
    return Windows(starts.astype(np.intp), weights.astype(np.float32))


@functools.lru_cache(maxsize=256)
def grid_level(
    size: tuple[int, int], grid: tuple[int, int], pooling: str, center_bias: float | None = None
) -> Level:
    """Return the windows that pool maps of some size into a grid of cells."""
    return (
        _windows(size[0], grid[0], pooling, center_bias),
        _windows(size[1], grid[1], pooling, center_bias),
    )


def check_levels(name: str, levels: Any) -> list[tuple[int, int]]:
    """Return each level of a pyramid as ``(rows, columns)``."""
    if not is_sequence(levels) or not len(levels):
        raise ValueError(f"{name} must be a tuple of levels, such as (3, 2, 1), not {levels!r}.")
    return [check_pair(f"Each entry of {name}", level) for level in levels]


def check_center_bias(center_bias: Any) -> float | None:
    return None if center_bias is None else check_number("center_bias", center_bias, positive=True)


def resample(pixels: np.ndarray, size: tuple[int, int], threads: int) -> np.ndarray:
    """Return ``(n, H, W, channels)`` at another size, as float32; or as it is, at its own."""
    n, height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    planes = _core.pool_maps(
        pixels, width, [grid_level((height, width), size, "area")], False, threads
    )
    return planes.reshape(n, channels, *size).transpose(0, 2, 3, 1)


def spread(values: np.ndarray, level: Level, size: tuple[int, ...]) -> np.ndarray:
    """Share each cell's value among the places that its windows pool, by their weights."""
    for (starts, weights), length in zip(level, size, strict=True):
        shares = weights / weights.sum(axis=1, keepdims=True, dtype=np.float64)
        places = np.zeros((length, values.shape[1]))
        for offset, column in enumerate(shares.T):
            np.add.at(places, starts + offset, values * column[:, None])
        values = places.T
    return values
