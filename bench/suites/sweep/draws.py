"""Shapes, types and synthetic images from a seed."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

DTYPES = (np.uint8, np.float32, np.uint16, np.float64)
LAYOUTS = ("contiguous", "mirrored", "transposed", "cropped", "planar")
_FREQUENCIES = 24


class Draw:
    """The choices of one run of a subject. Each is noted, to describe the row.

    With a ``scale``, nothing is left to chance: every choice is the usual one, and the number of
    samples is multiplied by the scale.
    """

    def __init__(self, seed: int, name: str, index: int, scale: int | None = None) -> None:
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode()), index])
        self.name, self.scale, self.threads = name, scale, 1
        self.notes: list[str] = []

    def pick(self, options: Sequence[Any], note: str = "") -> Any:
        """The first option is the usual one, and is drawn most often."""
        weights = np.array([len(options) / 2] + [1] * (len(options) - 1)).clip(1)
        index = self.rng.choice(len(options), p=weights / weights.sum())
        return self._noted(options[0 if self.scale else index], note)

    def between(self, low: int, usual: int, high: float, note: str = "") -> int:
        """Return an integer that is uniform in its logarithm."""
        high = max(low, int(high))
        value = int(math.exp(self.rng.uniform(math.log(low), math.log(high + 1))))
        return self._noted(min(usual if self.scale else value, high), note)

    def count(self, low: int, high: float, note: str = "") -> int:
        """Return a number of samples. The larger half of the range is drawn as often as all."""
        if self.scale:
            return self._noted(max(low, int(high) // 8) * self.scale, note)
        return self.between(
            max(low, int(high) // 2) if self.rng.random() < 0.4 else low, 0, high, note
        )

    def size(self, least: int, area: float, square: bool = False) -> tuple[int, int]:
        """Return a height and a width, from ``least`` to 4,096 and within an area."""
        most = min(4096, math.sqrt(area))
        height = self.between(max(least, 8), max(least, 32), most)
        if square or self.scale:
            return height, height
        return height, self.between(max(least, 8, height // 2), 0, min(2 * height, most))

    def channels(self) -> int:
        return self.pick((3, 1, 1, 12))

    def labelled(
        self, n: int, size: tuple[int, int], channels: int, classes: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return images in a drawn type and layout, and labels that can be learned from them."""
        y = np.arange(n) % classes
        pixels = self.pixels(y, size, channels).astype(dtype := self.pick(DTYPES), copy=False)
        layout = self.pick(LAYOUTS)
        self.notes.insert(0, f"{n}×{size[0]}×{size[1]}×{channels} {dtype.__name__} {layout}")
        return _laid_out(pixels, layout), y

    def images(
        self, pixels: float, channels: int, least: int = 8, square: bool = False
    ) -> np.ndarray:
        """Return 1 to 100,000 images of at most so many pixels in all."""
        size = self.size(least, pixels, square)
        n = self.count(1, min(100_000, pixels / math.prod(size)))
        return self.labelled(n, size, channels, 1)[0]

    def pixels(self, y: np.ndarray, size: tuple[int, int], channels: int) -> np.ndarray:
        """Return float32 from 0 to 255, whose spectrum falls as that of photographs does."""
        shape = (channels, *(min(side, _FREQUENCIES) for side in size))
        noise = self.rng.standard_normal((len(y), *shape), np.float32)
        means = 0.7 * self.rng.standard_normal((y.max() + 1, *shape), np.float32)
        self._classes = means, size
        return _images_of(noise + means[y], size, self.rng)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return further images and labels of the classes that were drawn last."""
        (means, size), (rng,) = self._classes, self.rng.spawn(1)
        y = np.arange(np.clip(10**6 // math.prod(size), 40, 300)) % len(means)
        noise = rng.standard_normal((len(y), *means.shape[1:]), np.float32)
        return _images_of(noise + means[y], size, rng), y

    def _noted(self, value: Any, note: str) -> Any:
        if note:
            self.notes.append(f"{note}={getattr(value, '__name__', value)}")
        return value


def _images_of(spectra: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    down, across = (
        np.cos(np.outer(np.arange(side) + 0.5, np.arange(count)) * np.pi / side).astype(np.float32)
        for side, count in zip(size, spectra.shape[2:], strict=True)
    )
    spectra *= 25 / (1 + np.add.outer(*map(np.arange, spectra.shape[2:]))) ** 1.2
    planes = down @ spectra @ across.T
    planes += 120 + 16 * rng.random(planes.shape, np.float32)
    return np.ascontiguousarray(planes.clip(0, 255, out=planes).transpose(0, 2, 3, 1))


def _laid_out(pixels: np.ndarray, layout: str) -> np.ndarray:
    """Return the same images as a view with other strides."""
    if layout == "mirrored":
        return pixels[:, :, ::-1].copy()[:, :, ::-1]
    if layout == "transposed":
        return pixels.swapaxes(1, 2).copy().swapaxes(1, 2)
    if layout == "cropped":
        return np.pad(pixels, [(0, 0), (1, 2), (1, 2), (0, 0)])[:, 1:-2, 1:-2]
    if layout == "planar":
        return pixels.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)
    return pixels
