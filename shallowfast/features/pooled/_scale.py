"""The scale of the pixels at fit, which later images are held to."""

import numpy as np

from shallowfast._data.images import Images, check_pixel_values

# Squares of pixels, and their sums, must fit float32.
_LEAST_PEAK, _GREATEST_PEAK = 1e-12, 1e12
# 0–1 and 0–255 are far beyond either factor, and a dim or a bright picture is within them.
_BRIGHTER, _DIMMER = 8, 32


def _extremes(pixels: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value of each image."""
    backwards = tuple(axis for axis in (1, 2, 3) if pixels.strides[axis] < 0)
    pixels = np.flip(pixels, backwards)  # NumPy reduces several times as fast forwards
    extremes = np.array([pixels.min(axis=(1, 2, 3)), pixels.max(axis=(1, 2, 3))], np.float64).T
    check_pixel_values(extremes)
    return extremes


def measure_scale(images: Images) -> np.ndarray:
    """Return the least pixel, the greatest, and the median of the images' peak magnitudes."""
    extremes = images.map(_extremes)
    peaks = np.abs(extremes).max(axis=1)
    if not peaks.any():
        return np.zeros(3)
    if not _LEAST_PEAK <= peaks.max() <= _GREATEST_PEAK:
        raise ValueError(
            f"The largest pixel is {peaks.max():.3g} in magnitude, and must be from "
            f"{_LEAST_PEAK:g} to {_GREATEST_PEAK:g}. Rescale the images."
        )
    return np.array([extremes.min(), extremes.max(), np.median(peaks[peaks > 0])])


def require_scale(images: Images, scale: np.ndarray, these: str, those: str) -> None:
    """Refuse images that are plainly on another scale than the one measured."""
    known_low, known_high, usual_peak = scale
    known_peak = max(-known_low, known_high)
    for dtype in {pixels.dtype for _, pixels in images.groups}:
        if dtype.kind == "u" and usual_peak / 2 <= np.iinfo(dtype).max <= _BRIGHTER * known_peak:
            continue  # No value of this type could be refused.
        extremes = np.vstack([_extremes(x) for _, x in images.groups if x.dtype == dtype])
        low, high = extremes.min(), extremes.max()
        peak = max(-low, high)
        # Small integers are just a dark picture, if their type has room for a bright one.
        is_dim = (
            peak < usual_peak / _DIMMER
            if dtype.kind == "f"
            else np.iinfo(dtype).max < usual_peak / 2
        )
        is_bright = peak > (_BRIGHTER * known_peak or _GREATEST_PEAK)
        is_shifted = known_low >= 0 and low < -known_peak / 4 < 0
        if peak > 0 and (is_dim or is_bright or is_shifted):
            raise ValueError(
                f"The pixels of {these} run from {low:.4g} to {high:.4g}, but those of {those} "
                f"from {known_low:.4g} to {known_high:.4g}. Bring all images to one scale."
            )
