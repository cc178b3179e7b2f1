"""Pooling over pyramids and grids, laid out here as weighted windows for the kernel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._data.images import check_images
from shallowfast._data.windows import POOLINGS, Level, check_center_bias, check_levels, grid_level
from shallowfast._support.checks import check_choice
from shallowfast._support.memory import require_memory
from shallowfast._support.threads import thread_count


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
    require_memory(4 * n * count * cells, "The pooled values", "Pass fewer images per call.")
    windows = [grid_level((height, width), grid, pooling, center_bias) for grid in grids]
    return pool(maps, windows, pooling, thread_count(n_jobs))
