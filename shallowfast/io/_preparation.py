"""Bringing images to one size, colour mode and scale."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from shallowfast._support.checks import check_choice, check_integer, check_pair, is_sequence

Size = tuple[int, int]  # height, width
Pixels = list[np.ndarray] | np.ndarray  # (height, width, channels) images, listed or stacked

CHANNELS = {"gray": 1, "rgb": 3}
_LUMA = np.array([0.299, 0.587, 0.114])
_MAX_AUTO_SIDE = 256
# A strip stops shrinking once its shorter side is this many times below the limit.
_MAX_ASPECT = 16
# Only images of so many pixels take the JPEG decoder's shortcut, which rounds a little differently.
_MIN_REDUCED_PIXELS = 1_500_000
_MAX_REDUCTION = 4  # At an eighth, its rounding moves probabilities up to three times as far.


def white_of(dtype: np.dtype) -> int | None:
    """Return the value of white, for the two types that have an agreed one."""
    return {1: 255, 2: 65535}.get(dtype.itemsize) if dtype.kind == "u" else None


@dataclass(frozen=True)
class Preparation:
    """What is done to every image. None leaves that aspect alone."""

    size: int | Size | None = None  # a limit on the longer side, or an exact size
    crop: bool = False  # reach an exact size by cutting the edges off, not by stretching
    color: str | None = None
    white: int | None = None  # the value that the white of 8-bit and 16-bit images is scaled to
    channel_order: str = "rgb"  # of the arrays that are given; files are always read as RGB
    coarse_jpeg: bool = False  # shrink JPEGs and blend TIFFs as 0.2.0 did, for its models

    def target(self, original: Size) -> Size:
        """Return the size that an image ends with."""
        if not isinstance(self.size, int):
            return self.size or original
        scale = max(self.size / max(original), self.size / _MAX_ASPECT / min(original))
        if scale >= 1:
            return original
        return max(1, round(original[0] * scale)), max(1, round(original[1] * scale))

    def keeps(self, size: Size) -> bool:
        return self.target(size) == size

    def reduction(self, size: Size) -> int:
        """Return the side of the blocks that are averaged before the image is filtered.

        A JPEG decoder does this step for a fraction of its work. Other images take the same step,
        so that a file and its decoded pixels give the same answer.
        """
        if size[0] * size[1] < _MIN_REDUCED_PIXELS and not self.coarse_jpeg:
            return 1
        scale = max(wanted / own for wanted, own in zip(self.target(size), size, strict=True))
        room = min(1 / (1.5 * scale), _MAX_REDUCTION)
        if self.coarse_jpeg:
            room = min(x // math.ceil(x * scale) for x in size)
        return max(side for side in (1, 2, 4, 8) if side <= max(room, 1))

    def resize(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        """Resize one image of ``size``, which its decoder may already have reduced."""
        target = self.target(size)
        if target == size:
            return pixels
        is_reduced, step = pixels.shape[:2] != size, self.reduction(size)
        if self.coarse_jpeg:
            size, step = pixels.shape[:2], 1
        (height, width), left, top = size, 0.0, 0.0
        if self.crop:
            # Whole numbers on the side that is kept, so that the box cannot stick out.
            left = max(0, width - height * target[1] / target[0]) / 2
            top = max(0, height - width * target[0] / target[1]) / 2
        box: Any = tuple(edge / step for edge in (left, top, width - left, height - top))

        def resized(plane: np.ndarray) -> np.ndarray:
            image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
            image = image if is_reduced or step == 1 else image.reduce(step)
            return np.asarray(image.resize(target[::-1], Image.Resampling.BILINEAR, box, 3))

        is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
        planes = [pixels] if is_rgb else list(np.moveaxis(pixels, 2, 0))
        return _like(np.dstack([resized(plane) for plane in planes]), pixels.dtype)

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Change the colour mode and the scale of images whose last axis is the channels."""
        channels = pixels.shape[-1]
        if self.color is not None and channels != CHANNELS[self.color]:
            if channels not in CHANNELS.values():
                raise ValueError(
                    f"An image of shape {pixels.shape[-3:]} has {channels} channels, and only 1 or "
                    f"3 convert to {self.color}. The channels must be the last axis."
                )
            if channels == 1:
                pixels = pixels.repeat(3, axis=-1)
            else:
                luma = sum(pixels[..., [c]] * weight for c, weight in enumerate(_LUMA))
                pixels = _like(np.asarray(luma), pixels.dtype)
        own = white_of(pixels.dtype)
        if self.white is None or own is None or own == self.white:
            return pixels
        if self.white > own:
            return pixels.astype(np.uint16) * np.uint16(self.white // own)
        if own > 255 and _leaves_high_bits_unused(pixels):
            raise ValueError(
                "A 16-bit image uses at most 12 of its bits, so its white is unknown. Scale it to "
                f"0–65535, or to the model's 0–{self.white}"
            )
        return pixels / np.float32(own / self.white)  # floats, so that no level is lost

    def describe_size(self) -> str:
        if self.size is None:
            return "any size, never resized"
        if isinstance(self.size, int):
            return f"at most {self.size} pixels a side, keeping the aspect ratio"
        how = "cropping other shapes at the centre" if self.crop else "stretching other shapes"
        return f"{self.size[0]}×{self.size[1]} pixels, {how}"

    def describe(self) -> str:
        color = {"gray": "grey", "rgb": "RGB", None: "channels as given"}[self.color]
        return f"{self.describe_size()}; {color}" + (f", 0 to {self.white}" if self.white else "")


def check_preparation(size: Any, crop: Any, color: Any, channel_order: Any = "rgb") -> Preparation:
    """Return what can be done to an image before the others have been seen."""
    crop = bool(check_choice("crop", crop, (False, True)))
    check_choice("color", color, ("auto", "gray", "rgb", None))
    check_choice("channel_order", channel_order, ("rgb", "bgr"))
    if isinstance(size, str):
        check_choice("size, if not in pixels,", size, ("auto",))
        size = _MAX_AUTO_SIDE
    elif size is not None:
        size = check_pair("size", size) if is_sequence(size) or crop else size
        for side in size if isinstance(size, tuple) else [size]:
            check_integer("size", side, maximum=2**13)
        size = size if isinstance(size, tuple) else int(size)
    if crop and not isinstance(size, tuple):
        raise ValueError("crop needs a size to crop to, such as 64.")
    return Preparation(size, crop, None if color == "auto" else color, None, channel_order)


def settle_pixels(asked: Preparation, color: str | None, sets: Iterable[Pixels]) -> Preparation:
    """Choose the colour mode, if that is "auto", and the scale that lose nothing."""
    blocks = [x for images in sets for x in (images if isinstance(images, list) else [images])]
    if color == "auto":
        channels = {x.shape[-1] for x in blocks}
        color = "gray" if channels == {1} else "rgb" if channels <= {1, 3} else None
    floats = [x for x in blocks if x.dtype.kind == "f"]
    if floats and all(x.min() >= 0 and x.max() <= 1 for x in floats):
        return replace(asked, color=color, white=1)
    white = max(white_of(dtype) or 0 for dtype in {x.dtype for x in blocks})
    return replace(asked, color=color, white=white or None)


def converted(images: Pixels, preparation: Preparation) -> Pixels:
    if isinstance(images, np.ndarray):
        return preparation.convert(images)
    return stacked([preparation.convert(image) for image in images])


def count_sizes(images: Pixels) -> Counter[tuple[int, int]]:
    if isinstance(images, np.ndarray):
        return Counter({images.shape[1:3]: len(images)})
    return Counter(image.shape[:2] for image in images)


def for_estimator(images: Pixels) -> Pixels:
    """Drop the axis of channels from grey images."""
    if isinstance(images, list):
        return [x[..., 0] if x.shape[-1] == 1 else x for x in images]
    return images[..., 0] if images.shape[-1] == 1 else images


def stacked(images: list[np.ndarray]) -> Pixels:
    """Return one array if the images have one shape and type, and otherwise the list."""
    return np.array(images) if len({(x.shape, x.dtype) for x in images}) == 1 else images


def _leaves_high_bits_unused(pixels: np.ndarray) -> bool:
    peaks = pixels.max(axis=(-3, -2, -1))
    return bool(((peaks > 0) & (peaks < 2**12)).any())


def _like(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    is_rounded = dtype.kind in "iu" and values.dtype.kind == "f"
    return (np.rint(values) if is_rounded else values).astype(dtype, copy=False)
