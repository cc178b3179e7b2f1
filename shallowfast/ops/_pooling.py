"""Pooling over pyramids and grids, laid out here as weighted windows for the kernel."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._checks import check_choice, check_number, check_pair, is_sequence
from shallowfast._images import check_images
from shallowfast._runtime import require_memory, thread_count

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


def check_maps(maps: ArrayLike) -> np.ndarray:
    """Return ``(n, maps, H, W)`` in a dtype that the kernels read."""
    maps = np.asarray(maps)
    if maps.ndim != 4 or maps.size == 0:
        raise ValueError(
            f"maps must be (n, maps, height, width) with no empty axis, not of shape {maps.shape}. "
            "For images with their channels last, pass X.transpose(0, 3, 1, 2)."
        )
    return check_images(maps).groups[0].pixels


def pool(maps: np.ndarray, levels: list[Level], pooling: str, threads: int) -> np.ndarray:
    """Pool checked ``(n, maps, H, W)`` into ``(n, maps, cells)``."""
    n, count, height, width = maps.shape
    if maps.flags.c_contiguous:  # short rows are read as one
        planes = maps.reshape(n * count, 1, height * width, 1)
    elif count > 1 and abs(maps.strides[1]) < abs(maps.strides[3]):
        planes = maps.transpose(0, 2, 3, 1)
    else:
        planes = maps.reshape(n * count, height, width, 1)
    return _core.pool_maps(planes, width, levels, pooling == "max", threads).reshape(n, count, -1)


def resample(pixels: np.ndarray, size: tuple[int, int], threads: int) -> np.ndarray:
    """Return ``(n, H, W, channels)`` at another size, as float32; or as it is, at its own."""
    n, height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    planes = _core.pool_maps(
        pixels, width, [grid_level((height, width), size, "area")], False, threads
    )
    return planes.reshape(n, channels, *size).transpose(0, 2, 3, 1)


def pyramid_pool(
    maps: ArrayLike,
    levels: Sequence[int | tuple[int, int]] = (3, 2, 1),
    *,
    pooling: str = "mean",
    center_bias: float | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Pool each map over the cells of a spatial pyramid (He et al. 2015).

    Parameters
    ----------
    maps : array of shape (n, maps, H, W)
    levels : tuple of int or of (rows, columns)
        Along a side of ``a`` pixels, ``k`` cells are windows of ``ceil(a / k)`` pixels at a stride
        of ``floor(a / k)``.
    pooling : {"mean", "max", "gaussian"}
        ``"gaussian"`` is a mean under a Gaussian at each cell's centre, half a cell in deviation.
    center_bias : float, optional
        Weigh each cell by a Gaussian of its distance from the centre of the map. This is the
        deviation, as a share of the map's side.

    Returns
    -------
    float32 array of shape (n, maps, cells)
        The levels are in the order given, each with its cells row by row.
    """
    maps, grids = check_maps(maps), check_levels("levels", levels)
    check_choice("pooling", pooling, POOLINGS)
    center_bias, (n, count, height, width) = check_center_bias(center_bias), maps.shape
    for rows, columns in grids:
        if rows > height or columns > width:
            raise ValueError(
                f"Maps of {height}×{width} are smaller than a pyramid level of {rows}×{columns}. "
                "Use larger maps or coarser levels."
            )
    cells = sum(rows * columns for rows, columns in grids)
    require_memory(4 * n * count * cells, "The pooled values", "Pass fewer images a call.")
    windows = [grid_level((height, width), grid, pooling, center_bias) for grid in grids]
    return pool(maps, windows, pooling, thread_count(n_jobs))
