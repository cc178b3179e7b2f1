"""Overexposed and underexposed copies of training images.

Dividing by the exposure cannot bring back highlights that were clipped, or shadows that were
rounded away, so the classifier must learn to do without them.
"""

import numpy as np

from shallowfast._data.folds import sample_evenly
from shallowfast._data.images import Images
from shallowfast.classify.auto._search import shrunk

_BRIGHTER, _DARKER = 1.3, 0.5
_MAX_IMAGES, _MAX_VALUES = 300, 5e7
# An image is copied only if this share of it would be clipped, or is so dark that rounding matters.
_MIN_CLIPPED, _MIN_DARK, _DARK_LEVEL = 0.02, 0.1, 16
_MAX_CLIPPED = 0.8  # beyond this, too little is left to learn from


def with_other_exposures(
    images: Images,
    labels: np.ndarray,
    groups: np.ndarray,
    resolution: int,
    rng: np.random.Generator,
    threads: int,
) -> tuple[Images, np.ndarray]:
    """Return the images followed by some copies, and the row that each of them comes from."""
    types = {pixels.dtype for _, pixels in images.groups}
    white = 255 if types == {np.dtype(np.uint8)} else images.extremes.max()
    is_rounded = all(x.kind in "iu" for x in types)
    count = min(_MAX_IMAGES, int(_MAX_VALUES / images.channels / resolution**2))
    rows = sample_evenly(labels, groups, max(count, 4), rng)
    sources = [np.arange(len(images))]
    for own, pixels in shrunk(images, rows, resolution, threads).groups:
        is_clipped = pixels > white / _BRIGHTER
        clipped = np.mean(is_clipped & (pixels < white), axis=(1, 2, 3))
        clipped *= is_clipped.mean(axis=(1, 2, 3)) < _MAX_CLIPPED
        dark = np.mean((pixels > 0) & (pixels < _DARK_LEVEL), axis=(1, 2, 3)) * is_rounded
        for factor, changes in (_BRIGHTER, clipped > _MIN_CLIPPED), (_DARKER, dark > _MIN_DARK):
            if changes.any():
                copies = np.minimum(pixels[changes] * np.float32(factor), np.float32(white))
                # Darkened copies go back to their first scale, so that the model's is unchanged.
                copies = (np.rint(copies) if is_rounded else copies) / min(factor, 1)
                images += Images.of(copies)
                sources.append(rows[own[changes]])
    return images, np.concatenate(sources)
