"""Filter learners: pure functions from the statistics of patches to ranked directions."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from shallowfast._linalg.eigen import leading_eigen
from shallowfast.features.hashing._stage import PatchMoments, PatchSpace

# The share of its energy by which a mean image can be off, having passed through float32.
_MEAN_ROUNDING = 1e-8


class Directions(NamedTuple):
    """Candidate filters, the best first. There are only as many as the data supports."""

    strengths: np.ndarray  # positive, descending: each one's value under the learner's criterion
    vectors: np.ndarray  # one per row

    @classmethod
    def ranked(cls, vectors: np.ndarray) -> "Directions":
        """For a learner that orders its vectors but does not score them."""
        return cls(1 / np.arange(1, len(vectors) + 1), vectors).normalised()

    def normalised(self) -> "Directions":
        return Directions(
            self.strengths, self.vectors / np.linalg.norm(self.vectors, axis=1)[:, None]
        )


def spectrum(matrix: np.ndarray, floor: float | np.ndarray, count: int | None = None) -> Directions:
    """Return the eigenvectors of a symmetric matrix whose eigenvalues are above ``floor``."""
    if not len(matrix):
        return Directions(np.empty(0), matrix)
    values, vectors = leading_eigen(matrix, count or len(matrix), 1)
    kept = np.flatnonzero(values > floor)
    return Directions(values[kept], vectors[:, kept].T)


def principal_directions(moments: PatchMoments, count: int | None = None) -> Directions:
    return spectrum(moments.second, moments.noise, count)


def centred_directions(moments: PatchMoments) -> Directions:
    return spectrum(moments.scatter, moments.noise)


def whitener(scatter: np.ndarray, floor: float | np.ndarray, ridge: float = 0) -> np.ndarray:
    """Return rows that whiten a scatter within its range. ``ridge`` is in mean eigenvalues."""
    values, vectors = spectrum(scatter, floor)
    return vectors / np.sqrt(values + ridge * np.trace(scatter) / len(scatter))[:, None]


def discriminant_directions(
    between: np.ndarray, total: PatchMoments, centre: np.ndarray
) -> Directions:
    """Return the eigenvectors of S_w⁻¹ S_b, where S_w + S_b is ``total.second - centre``.

    They are those of (S_w + S_b)⁻¹ S_b, which exists even where the classes do not vary.
    """
    white = whitener(total.second - centre, total.noise + _MEAN_ROUNDING * np.trace(centre))
    shares, vectors = spectrum(white @ between @ white.T, 1e-9)
    return Directions(shares, vectors @ white).normalised()


def pls_directions(
    moments: PatchMoments, sums: np.ndarray, counts: np.ndarray, count: int
) -> Directions:
    """Return the rotations of PLS2 against one-hot labels, given each class's sum and count."""
    scatter = moments.scatter
    cross = sums.T - np.outer(moments.mean, counts)
    rotations, loadings = np.empty((2, 0, len(scatter)))
    for _ in range(count):
        left, singular, _ = np.linalg.svd(cross, full_matrices=False)
        rotation = left[:, 0] - (loadings @ left[:, 0]) @ rotations
        spread = rotation @ scatter @ rotation
        if singular[0] ** 2 <= 1e-8 * moments.noise * moments.count or spread <= moments.noise:
            break
        loading = scatter @ rotation / spread
        cross = cross - np.outer(loading, rotation @ cross)
        rotations, loadings = np.vstack([rotations, rotation]), np.vstack([loadings, loading])
    return Directions.ranked(rotations)


def canonical_directions(
    moments: PatchMoments, split: int, ridge: float
) -> tuple[Directions, Directions]:
    """Return the pairs of CCA between the first ``split`` coordinates and the others."""
    scatter = moments.scatter
    first = whitener(scatter[:split, :split], moments.noise, ridge)
    second = whitener(scatter[split:, split:], moments.noise, ridge)
    left, correlations, right = np.linalg.svd(
        first @ scatter[:split, split:] @ second.T, full_matrices=False
    )
    kept = correlations > 1e-9
    return (
        Directions(correlations[kept], left.T[kept] @ first).normalised(),
        Directions(correlations[kept], right[kept] @ second).normalised(),
    )


def elm_directions(
    patches: np.ndarray, count: int, C: float, rng: np.random.Generator
) -> Directions:
    """Return the output weights of an extreme learning machine that reconstructs the patches."""
    patches = patches.astype(np.float64)
    second = patches.T @ patches
    rank = len(spectrum(second, 1e-12 * np.trace(second)).strengths)
    count = min(count, rank)
    if count == 0:
        return Directions.ranked(np.empty((0, patches.shape[1])))
    patches /= np.sqrt(np.trace(second) / patches.size)
    inputs = np.linalg.qr(rng.standard_normal((patches.shape[1], count)))[0]
    biases = rng.standard_normal(count)
    hidden = np.tanh(patches @ inputs + biases / np.linalg.norm(biases))
    return Directions.ranked(
        np.linalg.solve(hidden.T @ hidden + np.eye(count) / C, hidden.T @ patches)
    )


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
