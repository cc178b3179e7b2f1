"""Bringing images to one size, colour mode and scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

Size = tuple[int, int]  # height, width

WHITE_OF_BITS = {8: 255, 16: 65535}
CHANNELS = {"gray": 1, "rgb": 3}
_LUMA = np.array([0.299, 0.587, 0.114])
# A strip stops shrinking once its shorter side is this many times below the limit.
_WIDEST_ASPECT = 16


def white_of(dtype: np.dtype) -> int | None:
    """Return the value of white, for the two types that have an agreed one."""
    return WHITE_OF_BITS.get(8 * dtype.itemsize) if dtype.kind == "u" else None


@dataclass(frozen=True)
class Preparation:
    """What is done to every image. None leaves that aspect alone."""

    size: int | Size | None = None  # a limit on the longer side, or an exact size
    crop: bool = False  # reach an exact size by cutting the edges off, not by stretching
    color: str | None = None
    white: int | None = None  # the value that the white of 8-bit and 16-bit images is scaled to

    def target(self, original: Size) -> Size:
        """Return the size that an image ends with."""
        if not isinstance(self.size, int):
            return self.size or original
        scale = max(self.size / max(original), self.size / _WIDEST_ASPECT / min(original))
        if scale >= 1:
            return original
        return max(1, round(original[0] * scale)), max(1, round(original[1] * scale))

    def keeps(self, size: Size) -> bool:
        return self.target(size) == size

    def resize(self, image: Image.Image, target: Size) -> Image.Image:
        (width, height), box = image.size, None
        if (height, width) == target:
            return image
        if self.crop:
            # Whole numbers on the side that is kept, so that the box cannot stick out.
            left = max(0, width - height * target[1] / target[0]) / 2
            top = max(0, height - width * target[0] / target[1]) / 2
            box = (left, top, width - left, height - top)
        return image.resize(target[::-1], Image.Resampling.BILINEAR, box, reducing_gap=3)

    def resize_array(self, pixels: np.ndarray) -> np.ndarray:
        """Resize one ``(height, width, channels)`` image of any type."""
        target = self.target(pixels.shape[:2])
        if target == pixels.shape[:2]:
            return pixels
        planes = np.moveaxis(pixels, 2, 0).astype(np.uint8 if pixels.dtype == np.uint8 else "f")
        resized = [np.asarray(self.resize(Image.fromarray(plane), target)) for plane in planes]
        return _like(np.stack(resized, axis=2), pixels.dtype)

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


def _leaves_high_bits_unused(pixels: np.ndarray) -> bool:
    peaks = pixels.max(axis=(-3, -2, -1))
    return bool(((peaks > 0) & (peaks < 2**12)).any())


def _like(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    is_rounded = dtype.kind in "iu" and values.dtype.kind == "f"
    return (np.rint(values) if is_rounded else values).astype(dtype, copy=False)
