"""Filter learners: pure functions from the statistics of patches to ranked directions."""

from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from shallowfast.hashing._stage import PatchMoments, PatchSpace


class Directions(NamedTuple):
    """Candidate filters, the best first. There are only as many as the data supports."""

    strengths: np.ndarray  # positive, descending: how each fares under the learner's criterion
    vectors: np.ndarray  # one a row

    @classmethod
    def ranked(cls, vectors: np.ndarray) -> "Directions":
        """For a learner that orders its vectors but does not score them."""
        return cls(1 / np.arange(1, len(vectors) + 1), vectors)


def spectrum(matrix: np.ndarray, floor: float | np.ndarray) -> Directions:
    """Return the eigenvectors of a symmetric matrix whose eigenvalues are above ``floor``."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    kept = np.flatnonzero(values > floor)[::-1]
    return Directions(values[kept], vectors[:, kept].T)


def principal_directions(moments: PatchMoments) -> Directions:
    return spectrum(moments.second, moments.noise)


def random_directions(count: int, dimensions: int, rng: np.random.Generator) -> Directions:
    return Directions.ranked(rng.standard_normal((count, dimensions)))


def dct_filters(space: PatchSpace, count: int) -> np.ndarray:
    """Return products of DCT-II rows, the lowest frequencies first."""
    frequencies = [
        (mix, down, across)
        for mix, down, across in np.ndindex(space.shape)
        if down or across or space.remove_mean is None or (mix and space.remove_mean == "patch")
    ]
    # Colour differences carry less than brightness does, so they come two diagonals later.
    frequencies.sort(key=lambda f: (f[1] + f[2] + 2 * f[0], f[0], -f[1]))
    factors = [
        fft.dct(np.eye(size), norm="ortho", axis=0)[list(chosen)]
        for size, chosen in zip(space.shape, zip(*frequencies[:count], strict=True), strict=True)
    ]
    return np.einsum("fc,fi,fj->fcij", *factors)
