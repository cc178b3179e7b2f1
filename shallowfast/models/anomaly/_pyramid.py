"""What the anomaly detector sees of an image: lines, edges and colours, at every octave."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shallowfast import _core
from shallowfast._support.types import Size

N_EDGE_MAPS, N_CONTEXT_CELLS = 32, 5
# Edge maps are divided by their cell's mean plus this multiple of the whole image's.
_CONTRAST_FLOOR = 2.0
# Contrast below this share of the brightness is taken for rounding noise.
_MIN_CONTRAST = 1e-4
_MIN_BRIGHTNESS = 1e-20
_COLOR_GAIN = 2.0


class Cells(NamedTuple):
    """One level of a pyramid, on a grid of cells. A change of exposure changes no descriptor."""

    edges: np.ndarray  # (rows, columns, N_EDGE_MAPS)
    colors: np.ndarray  # (channels, rows, columns)
    contrast: float  # the mean of the edge maps

    def describe(self, weights: np.ndarray, biases: np.ndarray, threads: int = 1) -> np.ndarray:
        """Project each cell and its four neighbours, and return ``(rows, columns, outputs)``."""
        floor = _CONTRAST_FLOOR * self.contrast
        return _core.describe_cells(self.edges, self.colors, floor, weights, biases, threads)


class Pyramid:
    """An ``(H, W, channels)`` image at level 0, and at half the size at each level after that.

    ``cell_sizes`` has, for each level whose cells are wanted, their spacing in its own pixels.
    With ``black``, all is made from the roots of the pixels' heights above it, which evens out a
    camera's noise between dark and bright places.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        filters: np.ndarray,
        black: float | None,
        cell_sizes: Mapping[int, int],
        threads: int = 1,
    ) -> None:
        self._images = [pixels]
        edges: dict[int, Any] = {}
        # A cell's colour is one pixel of a later level.
        color_levels = {level: level + int(math.log2(x)) for level, x in cell_sizes.items()}
        for level in range(max(color_levels.values())):
            image = self._images[level][None]
            edges[level], half = _core.edge_maps(
                image, filters, cell_sizes.get(level), None if level else black, threads
            )
            self._images.append(half.transpose(1, 2, 0))
        self.brightness = max(float(self.planes(-1).mean()), _MIN_BRIGHTNESS)
        self.cells: dict[int, Cells] = {}
        for level, color_level in color_levels.items():
            colors = _COLOR_GAIN * np.sqrt(self.planes(color_level) / self.brightness)
            contrast = float(edges[level].mean()) + _MIN_CONTRAST * self.brightness
            self.cells[level] = Cells(edges[level], colors, contrast)

    def planes(self, level: int) -> np.ndarray:
        """Return a level as ``(channels, H, W)``."""
        return self._images[level].transpose(2, 0, 1)

    def summary(self) -> np.ndarray:
        """Return the logarithms of the brightness, and of each level's contrast relative to it."""
        contrasts = [cells.contrast / self.brightness for cells in self.cells.values()]
        return np.log([self.brightness**2, *contrasts])


def level_size(size: Size, level: int) -> Size:
    return -(-size[0] >> level), -(-size[1] >> level)


def warp(plane: np.ndarray, matrix: np.ndarray, size: Size, threads: int = 1) -> np.ndarray:
    """Return a plane of ``size`` whose point p is read at ``matrix @ (*p, 1)``."""
    return _core.warp(plane[None], matrix, *size, threads)[0]


def enlarge(plane: np.ndarray, factor: int, size: Size, threads: int = 1) -> np.ndarray:
    """Interpolate a plane by a whole factor, and cut it to ``size``."""
    if factor == 1 and plane.shape == size:
        return plane
    return warp(plane, np.eye(2, 3) / factor, size, threads)


def stretch(plane: np.ndarray, size: Size) -> np.ndarray:
    """Interpolate a plane so that it covers ``size``."""
    if plane.shape == size:
        return plane
    return warp(plane, np.eye(2, 3) * np.divide(plane.shape, size)[:, None], size)


def smooth(values: np.ndarray, rounds: int = 1) -> np.ndarray:
    """Average the first two axes under the weights (1, 2, 1), which add a variance of 1/2."""
    for _ in range(rounds):
        for _ in range(2):
            sums = np.concatenate([values[:1], values, values[-1:]])
            sums = sums[1:] + sums[:-1]
            values = (sums[1:] + sums[:-1]).swapaxes(0, 1)
        values *= 1 / 16
    return values


@functools.lru_cache(maxsize=64)
def nearest_places(size: Size, grid: Size) -> np.ndarray:
    """Return, for each cell of ``size``, the flat index of the same relative place in ``grid``."""
    rows, columns = ((2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(size, grid, strict=True))
    return (rows[:, None] * grid[1] + columns).ravel()
