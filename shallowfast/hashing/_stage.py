"""What a filter learner is told about the stage that it learns, and may ask of its input."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from shallowfast._images import Images
from shallowfast.ops._patches import Moments, sum_patches

MEAN_REMOVALS = ("channel", "patch", None)
# The share of the patches' energy that rounding of float32 responses can put in any direction.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class PatchMoments(Moments):
    noise: np.ndarray  # an eigenvalue of `second` that is no larger belongs to the null space

    def __add__(self, other: Any) -> "PatchMoments":
        return PatchMoments(**vars(super().__add__(other)), noise=self.noise + other.noise)

    def __getitem__(self, map_index: int) -> "PatchMoments":
        return PatchMoments(**vars(super().__getitem__(map_index)), noise=self.noise[map_index])


@dataclass(frozen=True)
class PatchSpace:
    """The patches of one shape whose mean has been removed, which is where filters are sought.

    Removing a patch's mean equals removing the filter's, so it costs nothing at run time.
    """

    shape: tuple[int, int, int]  # channels, height, width
    remove_mean: str | None

    @property
    def dimensions(self) -> int:
        removed = {"channel": self.shape[0], "patch": 1, None: 0}[self.remove_mean]
        return math.prod(self.shape) - removed

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal rows that span the space."""
        channels, height, width = self.shape
        if self.remove_mean == "channel":
            return np.kron(np.eye(channels), linalg.helmert(height * width))
        size = channels * height * width
        return linalg.helmert(size) if self.remove_mean == "patch" else np.eye(size)

    def project(self, moments: Moments) -> PatchMoments:
        """Return the moments of the patches' coordinates in the basis."""
        basis = self.basis
        noise = _ROUNDING * np.trace(moments.second, axis1=-2, axis2=-1)
        second = basis @ moments.second @ basis.T
        return PatchMoments(moments.count, moments.sum @ basis.T, second, noise)


@dataclass(frozen=True)
class Stage:
    """One stage of a network being fitted. Its patches are in the coordinates of ``space``."""

    n_filters: int
    space: PatchSpace
    images: Images
    earlier: list[np.ndarray]  # the banks of the stages before it
    separable: bool
    threads: int
    rng: np.random.Generator

    def moments(self, rows: np.ndarray | None = None, per_map: bool = False) -> PatchMoments:
        """Return the moments of all patches that enter the stage, or of some images' patches."""
        size = self.space.shape[1:]
        self.images.require_size(size, "a filter", "a smaller filter_size")
        return self.space.project(
            sum_patches(
                self.images, rows, self.earlier, self.separable, size, per_map, self.threads
            )
        )
