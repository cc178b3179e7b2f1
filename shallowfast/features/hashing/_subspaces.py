"""Filter learners that compare subspaces of patches. A subspace is a set of orthonormal rows."""

import itertools

import numpy as np

from shallowfast.features.hashing._learners import Directions, spectrum, whitener

# In a sum of projections, eigenvalues up to this size count as zero.
_NULL = 1e-8
_DCC_ROUNDS = 5
_DCC_MAX_PAIRS = 2000


def sum_of_projections(subspaces: list[np.ndarray]) -> Directions:
    """Return the spectrum of G = Σ Uᵀ U, without its null space."""
    # Directions that lie in every subspace would tie. Slightly unequal weights keep their order.
    stacked = np.vstack([x * (1 - 1e-10 * np.arange(len(x)))[:, None] for x in subspaces])
    return spectrum(stacked.T @ stacked, _NULL)


def difference_directions(subspaces: list[np.ndarray], count: int, shared: int) -> Directions:
    """Return the generalised difference subspace: G's eigenvectors after the ``shared`` first."""
    values, vectors = sum_of_projections(subspaces)
    shared = int(np.clip(len(values) - count, 0, shared))
    return Directions(values[shared:], vectors[shared:])


def orthogonalising_directions(subspaces: list[np.ndarray]) -> Directions:
    """Return the rows of Λ^-½ Bᵀ, where G = B Λ Bᵀ."""
    values, vectors = sum_of_projections(subspaces)
    return Directions(values, vectors / np.sqrt(values)[:, None])


def dcc_directions(
    subspaces: np.ndarray, labels: np.ndarray, count: int, ridge: float, rng: np.random.Generator
) -> Directions:
    """Return the transformation of discriminative canonical correlations (Kim et al. 2007).

    ``subspaces`` is (sets, dimensions of a set, dimensions of a patch); ``labels`` are the sets'.
    """
    within, between = _pairs(labels, rng)
    transform = np.eye(subspaces.shape[2])
    for _ in range(_DCC_ROUNDS):
        # Each set gets the basis that is orthonormal after the transformation.
        projected = subspaces @ transform.T
        values, vectors = np.linalg.eigh(projected @ projected.swapaxes(1, 2))
        bases = (vectors / np.sqrt(np.maximum(values, _NULL))[:, None]).swapaxes(1, 2) @ subspaces
        near, far = (_aligned_scatter(bases, transform, pairs) for pairs in (within, between))
        white = whitener(
            near + ridge * np.trace(near + far) / len(near) * np.eye(len(near)), _NULL**2
        )
        ratios, vectors = spectrum(white @ far @ white.T, _NULL)
        directions = Directions(ratios, vectors @ white).normalised()
        transform = directions.vectors[:count]
        if len(transform) < subspaces.shape[1]:
            break
    return directions


def _pairs(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of sets of one class, and a bounded number of pairs of different classes."""
    members = (np.flatnonzero(labels == label) for label in np.unique(labels))
    within = np.array([pair for own in members for pair in itertools.combinations(own, 2)], int)
    if len(labels) ** 2 <= 2 * _DCC_MAX_PAIRS:
        between = np.transpose(np.triu_indices(len(labels), 1))
    else:
        between = rng.integers(len(labels), size=(_DCC_MAX_PAIRS, 2))
    return within.reshape(-1, 2), between[labels[between[:, 0]] != labels[between[:, 1]]]


def _aligned_scatter(bases: np.ndarray, transform: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the mean scatter of the differences between each pair's canonical vectors."""
    first, second = bases[pairs[:, 0]], bases[pairs[:, 1]]
    left, _, right = np.linalg.svd((first @ transform.T) @ (second @ transform.T).swapaxes(1, 2))
    differences = (left.swapaxes(1, 2) @ first - right @ second).reshape(-1, bases.shape[2])
    return differences.T @ differences / max(len(pairs), 1)
