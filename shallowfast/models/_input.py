"""The first step of a network: refusing the images that it would get wrong."""

from dataclasses import replace
from typing import Any

import numpy as np

from shallowfast._data.images import (
    Images,
    check_image_shape,
    check_images,
    join_views,
    require_channels_last,
)
from shallowfast._support.checks import check_integer, check_pair
from shallowfast._support.errors import ImageError
from shallowfast._support.model import Model

# Squares of pixels, and their sums, must fit float32.
_MIN_PEAK, _MAX_PEAK = 1e-12, 1e12
# 0–1 and 0–255 differ by far more than either factor, and a dim or a bright picture by less.
_BRIGHTER, _DIMMER = 8, 32
# Not even the darkest 8-bit picture is this much dimmer than a usual one.
_FAR_DIMMER = 512


class PixelScale(Model):
    """The range of the training pixels. An image's peak is its largest magnitude."""

    low: float
    high: float
    median_peak: float
    # The highest peak of the training images that are dark enough to seem on a lower scale, and
    # whether those have whole numbers. Images like them are not refused.
    dark_peak: float = 0.0
    dark_is_whole: bool = True

    @classmethod
    def of(cls, images: Images) -> "PixelScale":
        extremes = images.extremes
        peaks = np.abs(extremes).max(axis=1)
        if not peaks.any():
            return cls(0.0, 0.0, 0.0)
        if not _MIN_PEAK <= peaks.max() <= _MAX_PEAK:
            raise ValueError(
                f"The largest pixel is {peaks.max():.3g} in magnitude, and must be from "
                f"{_MIN_PEAK:g} to {_MAX_PEAK:g}. Rescale the images."
            )
        scale = cls(
            float(extremes.min()), float(extremes.max()), float(np.median(peaks[peaks > 0]))
        )
        is_dark = np.zeros(len(peaks), bool)
        for rows, pixels in images.groups:
            is_dark[rows] = (peaks[rows] > 0) & (peaks[rows] <= scale._dim_limit(pixels.dtype))
        if not is_dark.any():
            return scale
        is_whole = bool(images.take(np.flatnonzero(is_dark)).map(_are_whole).all())
        return replace(scale, dark_peak=float(peaks[is_dark].max()), dark_is_whole=is_whole)

    def require(self, images: Images, reference: str = "the images at fit") -> None:
        """Refuse each image that is plainly on another scale, such as 0–1 for 0–255."""
        known_peak = max(-self.low, self.high)
        too_bright = _BRIGHTER * known_peak or _MAX_PEAK
        causes = {}
        for rows, pixels in images.groups:
            too_dim, dtype = self._dim_limit(pixels.dtype), pixels.dtype
            if dtype.kind == "u" and too_dim < 1 and 256**dtype.itemsize <= too_bright:
                continue  # No value of this type could be refused.
            lows, highs = images.extremes[rows].T
            peaks = np.maximum(-lows, highs)
            refused = (peaks > 0) & (peaks <= too_dim)
            if len(dark := (refused & (peaks <= 2 * self.dark_peak)).nonzero()[0]):
                refused[dark] = self.dark_is_whole and ~images.take(rows[dark]).map(_are_whole)
            refused |= peaks > too_bright
            if self.low >= 0 < known_peak:
                refused |= lows < -known_peak / 4
            for at in refused.nonzero()[0]:
                causes[int(rows[at])] = (
                    f"Its pixels run from {lows[at]:.4g} to {highs[at]:.4g}, but those of "
                    f"{reference} from {self.low:.4g} to {self.high:.4g}. Bring all images to one "
                    "scale."
                )
        if causes:
            raise ImageError(causes)

    def _dim_limit(self, dtype: np.dtype) -> float:
        """Return the peak up to which an image of some type is on a lower scale, not just dark."""
        usual, is_float = self.median_peak, dtype.kind == "f"
        if not is_float and 2 ** (8 * dtype.itemsize - (dtype.kind == "i")) < usual / 2:
            return usual  # The type is too narrow for a usual image.
        # The white of the next lower scale in common use. Integers are never on the scale 0–1.
        lower_white = 255 if usual > 510 else float(is_float and usual > 2)
        return max(min(usual / _DIMMER, lower_white), is_float * usual / _FAR_DIMMER)


def _are_whole(pixels: np.ndarray) -> np.ndarray:
    return ~(pixels % 1).any(axis=(1, 2, 3))


class ImageInput(Model):
    """What a network's images must be like. Each image is judged alone."""

    channels: int
    size: tuple[int, int] | None  # of the training images, if they had one
    takes_any_size: bool
    image_shape: tuple[int, ...] | None = None  # of each row of a 2-D X
    scale: PixelScale | None = None  # None if the features do not depend on it
    takes_two_views: bool = False  # as a tuple of two arrays

    def validate(self) -> None:
        check_integer("channels", self.channels)
        if self.size is not None:
            check_pair("size", self.size)
        if self.image_shape is not None:
            check_image_shape(self.image_shape)

    def read(self, X: Any) -> Images:
        """Return checked images from an array or a list of them, or from one image."""
        images = X
        if not isinstance(X, Images):
            X = join_views(X) if self.takes_two_views else X
            if self.image_shape is None and hasattr(X, "shape"):
                X = X[None] if self._is_one_image(X.shape) else X
            images = check_images(X, self.image_shape, self.channels)
        elif X.groups[0].pixels.shape[3] != self.channels:
            require_channels_last(X)
            X.require_channels(self.channels)
        if self.size is not None and not self.takes_any_size:
            images.refuse_sizes(self._wrong_size)
        # The networks of one model mostly share their scale.
        if self.scale is not None and images.checked_scale != vars(self.scale):
            self.scale.require(images)
            images.checked_scale = vars(self.scale)
        return images

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        if len(shape) == 2:
            return self.channels == 1 and shape == self.size
        if len(shape) != 3 or (self.channels == 1 and self.size and self.size[1] == shape[2]):
            return False
        if self.channels == 1 and shape[2] in (3, 4):
            raise ValueError(
                f"X has shape {shape}, like one image in colour, but the model was fitted on grey "
                f"images. Convert it to grey or, for grey images {shape[2]} pixels wide, pass "
                "X[..., None]."
            )
        return shape[2] == self.channels

    def _wrong_size(self, height: int, width: int) -> str | None:
        if self.size is None or self.size == (height, width):
            return None
        return (
            f"It is {height}×{width} pixels, but the network was fitted on the size "
            f"{self.size[0]}×{self.size[1]}. Resize it, or fit with grid= or pyramid=, which take "
            "any size."
        )
