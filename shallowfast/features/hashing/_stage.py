"""What a filter learner is told about the stage that it learns, and may ask of its input."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from shallowfast import _core
from shallowfast._data.images import Images
from shallowfast._data.sampling import sample_patches
from shallowfast._linalg.moments import Moments, sum_patches

MEAN_REMOVALS = ("channel", "patch", None)
# The share of the patches' energy that rounding of float32 responses can put in any direction.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class PatchMoments(Moments):
    noise: np.ndarray  # an eigenvalue of `second` that is no larger belongs to the null space

    @classmethod
    def of(cls, moments: Moments, basis: np.ndarray) -> "PatchMoments":
        noise = _ROUNDING * np.trace(moments.second, axis1=-2, axis2=-1)
        return cls(moments.count, moments.sum @ basis.T, basis @ moments.second @ basis.T, noise)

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
        return PatchMoments.of(moments, self.basis)


def maps_after(
    stages: tuple[np.ndarray, ...], separable: bool, pixels: np.ndarray, threads: int
) -> np.ndarray:
    if not stages:
        return pixels[:, None]
    return _core.correlate(pixels, stages, separable, threads)[..., None]


@dataclass(frozen=True)
class Stage:
    """One stage of a network being fitted. Its patches are in the coordinates of ``space``."""

    counts: tuple[int, ...]  # of the filters of every stage
    spaces: list[PatchSpace]
    images: Images
    labels: np.ndarray | None  # each image's class, counted from 0
    separable: bool
    threads: int
    rng: np.random.Generator
    earlier: tuple[np.ndarray, ...] = ()  # the banks of the stages before this one

    @property
    def n_filters(self) -> int:
        return self.counts[len(self.earlier)]

    @property
    def space(self) -> PatchSpace:
        return self.spaces[len(self.earlier)]

    @property
    def n_maps(self) -> int:
        """The number of maps that enter the stage."""
        return math.prod(self.counts[: len(self.earlier)])

    @property
    def is_past_the_last(self) -> bool:
        return len(self.earlier) == len(self.counts)

    def followed_by(self, banks: np.ndarray) -> "Stage":
        """Return the next stage, given this one's filters."""
        return replace(self, earlier=(*self.earlier, banks.astype(np.float32)))

    def classes(self) -> list[np.ndarray]:
        """Return the rows of each class's images."""
        assert self.labels is not None
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.labels))[:-1])

    def moments(self, rows: np.ndarray | None = None, per_map: bool = False) -> PatchMoments:
        """Return the moments of all patches that enter the stage, or of some images' patches."""
        return next(self.moments_of_each([rows], per_map))

    def moments_of_each(
        self, row_sets: Sequence[np.ndarray | None], per_map: bool = False
    ) -> Iterator[PatchMoments]:
        """Yield `moments` for each set of rows. A Dask array is read once for many sets."""
        size = self.space.shape[1:]
        self.images.require_size(size, "a filter", "a smaller filter_size")
        earlier = list(self.earlier)
        return map(
            self.space.project,
            sum_patches(
                self.images, row_sets, earlier, self.separable, size, per_map, self.threads
            ),
        )

    def maps(self, pixels: np.ndarray) -> np.ndarray:
        """Return what enters the stage, as ``(n, maps, H, W, channels)``."""
        return maps_after(self.earlier, self.separable, pixels, self.threads)

    def sample(self, count: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Return float32 ``(maps, count, dimensions)``: each map's patches at random places."""
        size = np.array(self.space.shape[1:])
        self.images.require_size(tuple(size), "a filter", "a smaller filter_size")
        # A window takes in all pixels that the earlier stages read, as far as the images allow.
        earlier = np.reshape([banks.shape[3:] for banks in self.earlier], (-1, 2)).astype(int)
        reach = (earlier - 1).sum(axis=0)
        margin = np.minimum(reach, np.min(list(self.images.sizes), axis=0) - size)
        top, left = ((earlier - 1) // 2).sum(axis=0) * margin // np.maximum(reach, 1)
        windows = sample_patches(
            self.images, tuple(size + margin), count, self.rng, rows, self.threads
        )
        basis = self.space.basis.T.astype(np.float32)
        parts = []
        for batch in np.array_split(windows, windows.size * self.n_maps // 2**22 + 1):
            patches = self.maps(batch)[:, :, top : top + size[0], left : left + size[1]]
            parts.append(
                patches.transpose(1, 0, 4, 2, 3).reshape(self.n_maps, -1, len(basis)) @ basis
            )
        return np.concatenate(parts, axis=1)
