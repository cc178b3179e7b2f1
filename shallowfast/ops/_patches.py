"""Patches, one by one or as sums."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._checks import check_pair
from shallowfast._images import Images, check_images
from shallowfast._runtime import require_memory, thread_count
from shallowfast.ops._filtering import check_stages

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


def extract_patches(
    X: ArrayLike,
    size: int | tuple[int, int],
    stride: int | tuple[int, int] = 1,
    *,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Copy out every unpadded patch.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels)
    size, stride : int or (rows, columns)

    Returns
    -------
    float32 array of shape (n, patch rows, patch columns, channels, h, w)
    """
    images = check_images(X)
    size, stride = check_pair("size", size), check_pair("stride", stride)
    images.require_size(size, "a patch", "a smaller size")
    X = images.single_array("extract_patches")
    counts = [(X.shape[1 + axis] - size[axis]) // stride[axis] + 1 for axis in (0, 1)]
    require_memory(
        math.prod([len(X), *counts, images.channels, *size, 4]),
        "The patches",
        "Pass fewer images, or use patch_moments if their sums will do.",
    )
    return _core.extract_patches(X, *size, *stride, thread_count(n_jobs))


def patch_moments(
    X: ArrayLike,
    size: int | tuple[int, int],
    *,
    filters: Sequence[ArrayLike] = (),
    per_map: bool = False,
    n_jobs: int | None = None,
) -> Moments:
    """Sum every unpadded patch and its outer product, without making the patches.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels), or a list of images of any sizes
    size : int or (rows, columns)
    filters : list of arrays
        Stages as in `hash_codes`. The patches are then those of the maps that they make.
    per_map : bool
        Keep each map's sums apart.
    """
    images = check_images(X)
    size = check_pair("size", size)
    images.require_size(size, "a patch", "a smaller size")
    stages = check_stages(filters, images.channels)
    threads = thread_count(n_jobs)
    return next(sum_patches(images, [None], stages, False, size, bool(per_map), threads))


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
