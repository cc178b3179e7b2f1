"""Sums over patches and over their outer products."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shallowfast import _core
from shallowfast._data.images import Images
from shallowfast._support.memory import require_memory

# Images that are picked out of an array are copied, this many pixels at a time.
_PICKED_AREA = 2**22


@dataclass(frozen=True)
class Moments:
    """Sums over patches, in float64. Patches are flattened as (channel, row, column).

    Moments add: ``a + b`` is the moments of both sets of patches. With ``per_map``, ``sum`` and
    ``second`` have a leading axis of maps, and ``moments[i]`` is those of one map.
    """

    count: int
    sum: np.ndarray
    second: np.ndarray  # the sum of x xᵀ

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.sum + other.sum, self.second + other.second)

    def __getitem__(self, map_index: int) -> "Moments":
        return Moments(self.count, self.sum[map_index], self.second[map_index])

    @property
    def mean(self) -> np.ndarray:
        return self.sum / self.count

    @property
    def scatter(self) -> np.ndarray:
        """The sum of (x − mean)(x − mean)ᵀ."""
        return self.second - self.sum[..., :, None] * self.mean[..., None, :]


def sum_patches(
    images: Images,
    row_sets: Sequence[np.ndarray | None],
    stages: list[np.ndarray],
    separable: bool,
    size: tuple[int, int],
    per_map: bool,
    threads: int,
) -> Iterator[Moments]:
    """`patch_moments` of checked arguments, for each set of rows. None is all images."""
    maps = math.prod(banks.shape[1] for banks in stages)
    dimensions = (1 if stages else images.channels) * size[0] * size[1]
    # Each thread sums about 100 zones for each pair of a row offset and a column offset.
    zone_bytes = 8 * dimensions**2 * (2 + 400 * min(1, 4 / min(size)))
    require_memory(
        (maps if per_map else 1) * threads * zone_bytes,
        f"The moments of patches of {dimensions} values",
        "Use smaller filters or fewer channels.",
    )
    area = 2**62 if all(rows is None for rows in row_sets) else _PICKED_AREA
    moments = functools.partial(_moments_of_batch, stages, separable, size, per_map)
    return images.sums(moments, area, row_sets, threads)


def _moments_of_batch(
    stages: list[np.ndarray],
    separable: bool,
    size: tuple[int, int],
    per_map: bool,
    pixels: np.ndarray,
    threads: int,
) -> Moments:
    n, height, width, _ = pixels.shape
    count = n * (height - size[0] + 1) * (width - size[1] + 1)
    totals = _core.patch_moments(pixels, stages, separable, *size, per_map, threads)
    if per_map:
        return Moments(count, totals[:, 0], totals[:, 1:])
    maps = math.prod(banks.shape[1] for banks in stages)
    return Moments(count * maps, totals[0, 0], totals[0, 1:])
