"""The reflections and rotations of an image that a network's features can be averaged over."""

from typing import NamedTuple

import numpy as np


class View(NamedTuple):
    mirrored: bool
    upturned: bool
    transposed: bool

    def of(self, pixels: np.ndarray) -> np.ndarray:
        """Return ``(n, H, W, …)`` as this view sees it, without a copy."""
        pixels = pixels[:, :: -1 if self.upturned else 1, :: -1 if self.mirrored else 1]
        return pixels.swapaxes(1, 2) if self.transposed else pixels

    def undo(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(1, 2) if self.transposed else pixels
        return self._replace(transposed=False).of(pixels)


VIEWS = [View(bool(index & 1), bool(index & 2), bool(index & 4)) for index in range(8)]
# Each is a group, and contains those before it.
SYMMETRIES = {None: VIEWS[:1], "mirror": VIEWS[:2], "flips": VIEWS[:4], "square": VIEWS}
