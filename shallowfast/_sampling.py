"""Seeded, bounded samples of patches, for the learners that moments cannot serve."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shallowfast import _dask
from shallowfast._images import Images, places_of


def sample_patches(
    images: Images,
    size: tuple[int, int],
    count: int,
    rng: np.random.Generator,
    rows: np.ndarray | None = None,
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
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    drawn = np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False, shuffle=False))
    places = rng.permutation(len(drawn))
    patches = np.empty((len(drawn), *size, images.channels), np.float32)
    cuts = np.searchsorted(drawn, [0, *ends])
    for group in np.flatnonzero(np.diff(cuts)):
        part = slice(cuts[group], cuts[group + 1])
        image, y, x = np.unravel_index(
            drawn[part] - ends[group] + np.prod(shapes[group]), shapes[group]
        )
        pixels, cut = images.groups[group].pixels, functools.partial(_cut_out, size)
        at = members[group][image], y, x
        patches[places[part]] = (
            np.concatenate(_dask.map_rows(pixels, cut, *at))
            if _dask.is_dask(pixels)
            else cut(pixels, *at)
        )
    return patches


def _cut_out(size: tuple[int, int], pixels: np.ndarray, *at: np.ndarray) -> np.ndarray:
    return sliding_window_view(pixels, size, axis=(1, 2))[at].transpose(0, 2, 3, 1)
