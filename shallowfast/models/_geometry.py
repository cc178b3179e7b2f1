"""The sizes and windows of a pooled network's maps, and the views that it averages over."""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from shallowfast._data.images import Images
from shallowfast._data.windows import Level, grid_level
from shallowfast._support.types import Size

Symmetry = Literal["mirror", "flips", "square"] | None


class View(NamedTuple):
    """One of the eight reflections and quarter turns of an image."""

    across: int  # the step along a row: -1 mirrors
    down: int
    transposed: bool

    def of(self, pixels: np.ndarray) -> np.ndarray:
        """Return ``(n, H, W, …)`` as this view sees it, without a copy."""
        pixels = pixels[:, :: self.down, :: self.across]
        return pixels.swapaxes(1, 2) if self.transposed else pixels

    def undo(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(1, 2) if self.transposed else pixels
        return self._replace(transposed=False).of(pixels)


_VIEWS = [View(x, y, turned) for turned in (False, True) for y in (1, -1) for x in (1, -1)]
# Each is closed under composition, and contains those before it.
SYMMETRIES: dict[Symmetry, list[View]] = {
    None: _VIEWS[:1],
    "mirror": _VIEWS[:2],
    "flips": _VIEWS[:4],
    "square": _VIEWS,
}


class LayerWindows(NamedTuple):
    """How one layer's maps are pooled, for images of one size."""

    map_size: Size
    levels: list[Level]  # the pyramid of the last layer, or the one grid of an earlier one
    grid: Size  # of the first level


class Geometry(NamedTuple):
    """All that decides where a pooled network's maps and cells lie. Images are not padded."""

    filter_sizes: tuple[Size, ...]  # one per layer
    strides: tuple[Size, ...]
    subsample: int  # between layers
    grids: tuple[Size, ...]  # the pyramid
    pooling: str
    center_bias: float | None
    resolution: int | None
    symmetry: Symmetry

    @property
    def n_cells(self) -> int:
        return sum(map(math.prod, self.grids))

    @functools.lru_cache(maxsize=64)  # noqa: B019  (a geometry holds only a few numbers)
    def min_image_size(self) -> Size:
        """Return the size that leaves one position for each cell of the pyramid."""
        size = np.max(self.grids, axis=0).astype(object)
        for depth in reversed(range(len(self.strides))):
            size = (size - 1) * self.strides[depth] + self.filter_sizes[depth]
            if depth:
                size = (size - 1) * self.subsample + 1
        return int(size[0]), int(size[1])

    def require_size(self, images: Images) -> None:
        if self.resolution is None:
            least = self.min_image_size()
            images.require_size(self.filter_sizes[0], "a filter", "a smaller filter_size")
            images.require_size(
                (max(least), max(least)) if self.symmetry == "square" else least,
                "what the filters and the pyramid need, an area",
                "a coarser pyramid, smaller filters or a smaller stride",
            )

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def input_size(self, height: int, width: int) -> Size:
        """Return the size at which the first layer sees an image."""
        if self.resolution is None:
            return height, width
        factor = self.resolution / math.sqrt(height * width)
        least = max(self.min_image_size())
        most = max(least, self.resolution**2 // least)
        height, width = (min(max(round(factor * side), least), most) for side in (height, width))
        return height, width

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def windows(self, height: int, width: int) -> list[LayerWindows]:
        """Return each layer's windows, for a first layer whose input has this size."""
        layers: list[LayerWindows] = []
        for (h, w), (down, across) in zip(self.filter_sizes, self.strides, strict=True):
            size = (height - h) // down + 1, (width - w) // across + 1
            if len(layers) + 1 < len(self.strides):
                height, width = grid = -(-size[0] // self.subsample), -(-size[1] // self.subsample)
                layers.append(LayerWindows(size, [grid_level(size, grid, "gaussian")], grid))
        levels = [grid_level(size, x, self.pooling, self.center_bias) for x in self.grids]
        return [*layers, LayerWindows(size, levels, self.grids[0])]
