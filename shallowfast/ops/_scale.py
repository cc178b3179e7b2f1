"""Bringing pixels of an extreme scale into float32's range, for results that ignore the scale."""

import numpy as np

_MIN_PEAK, _MAX_PEAK = 1e-9, 1e9


def at_ordinary_scale(images: np.ndarray) -> np.ndarray:
    """Multiply each very faint or very bright image of a 4-D array by a power of two."""
    if images.dtype.itemsize < (4 if images.dtype.kind == "f" else 8):
        return images
    # One line through the middle shows most images to be ordinary, which saves reading them twice.
    lines = images[:, images.shape[1] // 2, images.shape[2] // 2]
    seen = np.abs(lines).max(axis=1)
    if not len(others := np.flatnonzero((seen < _MIN_PEAK) | (seen > _MAX_PEAK))):
        return images
    peaks = np.ones(len(images))
    peaks[others] = np.abs(images[others]).max(axis=(1, 2, 3))
    exponents = np.frexp(peaks)[1] * ((peaks < _MIN_PEAK) | (peaks > _MAX_PEAK))
    return np.ldexp(images, -exponents[:, None, None, None]) if exponents.any() else images
