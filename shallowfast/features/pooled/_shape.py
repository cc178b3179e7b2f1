"""The sizes of a pooled network's images and maps, which follow from its parameters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shallowfast._data.windows import check_levels
from shallowfast._support.checks import check_filter_sizes, check_integer, check_pair, is_sequence

MAX_FEATURES = 2**16
MAX_SECOND_ORDER = 512
MAX_RESOLUTION = 2**14
SECOND_ORDER_PATCH = (2, 2)

Size = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    """With second-order pooling, the layers end with a linear one whose responses are paired."""

    counts: list[int]
    sizes: list[Size]
    strides: list[Size]
    subsample: int
    grids: list[Size]
    second_order: bool
    resolution: int | None

    @classmethod
    def of(cls, net: Any) -> "Shape":
        given = net.n_features
        given = given if is_sequence(given) and len(given) else [given]
        counts = [check_integer("n_features", count, maximum=MAX_FEATURES) for count in given]
        sizes = check_filter_sizes(net.filter_size, len(counts))
        if net.second_order is not None:
            counts.append(check_integer("second_order", net.second_order, 2, MAX_SECOND_ORDER))
            sizes.append(SECOND_ORDER_PATCH)
        if net.resolution is not None:
            check_integer("resolution", net.resolution, maximum=MAX_RESOLUTION)
        return cls(
            counts,
            sizes,
            [check_pair("stride", net.stride)] + [(1, 1)] * (len(counts) - 1),
            check_integer("subsample", net.subsample),
            check_levels("pyramid", net.pyramid),
            net.second_order is not None,
            net.resolution,
        )

    @property
    def last(self) -> int:
        return len(self.counts) - 1

    @property
    def cells(self) -> int:
        return sum(map(math.prod, self.grids))

    def is_linear(self, depth: int) -> bool:
        return self.second_order and depth == self.last

    def input_size(self, size: tuple[int, ...]) -> Size:
        """Return the size at which the first layer sees an image."""
        if self.resolution is None:
            return size[0], size[1]
        least, factor = max(self.smallest_image()), self.resolution / math.sqrt(size[0] * size[1])
        most = max(least, self.resolution**2 // least)
        height, width = (min(max(round(factor * side), least), most) for side in size[:2])
        return height, width

    def map_size(self, depth: int, size: tuple[int, ...]) -> Size:
        """Return the size of a layer's maps from that of its input."""
        (h, w), (down, across) = self.sizes[depth], self.strides[depth]
        return (size[0] - h) // down + 1, (size[1] - w) // across + 1

    def shrunk(self, size: Size) -> Size:
        return -(-size[0] // self.subsample), -(-size[1] // self.subsample)

    def smallest_image(self) -> Size:
        size = [max(sides) for sides in zip(*self.grids, strict=True)]
        for depth, axis in np.ndindex(len(self.counts), 2):
            depth = self.last - depth
            size[axis] = (size[axis] - 1) * self.strides[depth][axis] + self.sizes[depth][axis]
            if depth:
                size[axis] = (size[axis] - 1) * self.subsample + 1
        return size[0], size[1]
