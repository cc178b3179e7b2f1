"""Seeded, bounded samples of patches, for the learners that moments cannot serve."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shallowfast._images import Images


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
    windows = [sliding_window_view(pixels, size, axis=(1, 2)) for _, pixels in images.groups]
    members = [
        np.arange(len(own)) if rows is None else np.flatnonzero(np.isin(own, rows))
        for own, _ in images.groups
    ]
    shapes = [(len(own), *x.shape[1:3]) for own, x in zip(members, windows, strict=True)]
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
        patches[places[part]] = windows[group][members[group][image], y, x].transpose(0, 2, 3, 1)
    return patches
