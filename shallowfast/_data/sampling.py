"""Seeded, bounded samples of patches, for the learners that moments cannot serve."""

import functools
import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shallowfast._data import dask_arrays
from shallowfast._data.images import Images, places_of
from shallowfast._support.tasks import map_tasks, threads_for

_VALUES_PER_TASK = 2**17


def sample_patches(
    images: Images,
    size: tuple[int, int],
    count: int,
    rng: np.random.Generator,
    rows: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """Draw unpadded patches without replacement, from all images or from those at ``rows``.

    Returns float32 ``(count, h, w, channels)`` in random order, or all patches if they are fewer.
    """
    images.require_size(size, "a filter", "a smaller filter_size")
    members = [places_of(own, rows) for own, _ in images.groups]
    shapes = [
        (len(own), pixels.shape[1] - size[0] + 1, pixels.shape[2] - size[1] + 1)
        for own, (_, pixels) in zip(members, images.groups, strict=True)
    ]
    starts = np.cumsum([0, *map(math.prod, shapes)])
    drawn = np.sort(rng.choice(starts[-1], min(count, starts[-1]), replace=False, shuffle=False))
    places = rng.permutation(len(drawn))
    patches = np.empty((len(drawn), *size, images.channels), np.float32)
    cuts = np.searchsorted(drawn, starts)

    def fill(task: tuple[int, slice]) -> None:
        group, part = task
        image, y, x = np.unravel_index(drawn[part] - starts[group], shapes[group])
        pixels, cut = images.groups[group].pixels, functools.partial(_cut_out, size)
        at = members[group][image], y, x
        patches[places[part]] = (
            np.concatenate(dask_arrays.map_rows(pixels, cut, *at))
            if dask_arrays.is_dask(pixels)
            else cut(pixels, *at)
        )

    # A Dask array is read in one pass.
    step = (
        len(drawn) + 1 if images.is_lazy else _VALUES_PER_TASK // math.prod(patches.shape[1:]) + 1
    )
    tasks = [
        (group, slice(first, min(first + step, end)))
        for group, (start, end) in enumerate(itertools.pairwise(cuts))
        for first in range(start, end, step)
    ]
    map_tasks(fill, tasks, 1 if images.is_lazy else threads_for(100 * patches.size, threads))
    return patches


def _cut_out(size: tuple[int, int], pixels: np.ndarray, *at: np.ndarray) -> np.ndarray:
    return sliding_window_view(pixels, size, axis=(1, 2))[at].transpose(0, 2, 3, 1)
