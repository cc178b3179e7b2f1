"""Patches, one by one or as sums."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._data.filters import check_stages
from shallowfast._data.images import check_images
from shallowfast._linalg.moments import Moments, sum_patches
from shallowfast._support.checks import check_pair
from shallowfast._support.memory import require_memory
from shallowfast._support.threads import thread_count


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
