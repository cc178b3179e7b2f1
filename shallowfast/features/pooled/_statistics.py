"""The parts of a pooled network that follow from means and covariances."""

import math

import numpy as np

from shallowfast import _core
from shallowfast._linalg.eigen import symmetric_eigen
from shallowfast._linalg.pca import covariance, pca
from shallowfast.models import Coding

_CODED_BY_DISTANCE = ("triangle", "vq", "llc")
# For second-order pooling: 1 would whiten fully, and the responses have a mean squared norm of 1.
_PARTIAL_WHITENING, _CONSTANT = 0.75, 0.2
_FLOOR_ROWS = 4096
# Added to each feature's variance, as a share of their mean, so that rare features stay small.
_VARIANCE_FLOOR = 0.01


def normalize(patches: np.ndarray, share: float) -> float:
    """Standardise each row in place, and return the floor that was added to the variances."""
    floor = float(share * patches[:_FLOOR_ROWS].var(dtype=np.float64))
    floor = floor if floor > 1e-35 else 1.0
    _core.normalize_patches(patches, floor)
    return floor


def whitening_of(patches: np.ndarray, ridge: float | None, threads: int) -> np.ndarray:
    """Return the map that centres the rows and scales them to a mean variance of 1.

    With a ridge it also applies ZCA. It is ``(size, size + 1)``, with the offset last.
    """
    mean, scatter = covariance(patches, threads)
    variance = np.trace(scatter) / len(mean)
    variance = variance if variance > 1e-35 else 1.0
    matrix = np.eye(len(mean))
    if ridge is not None:
        values, vectors = symmetric_eigen(scatter / variance)
        matrix = vectors / np.sqrt(np.maximum(values, 0) + ridge) @ vectors.T
    matrix /= math.sqrt(variance)
    return np.column_stack([matrix, -matrix @ mean]).astype(np.float32)


def projection_of(rows: np.ndarray, count: int, threads: int) -> np.ndarray:
    """Return the map onto ``count`` principal axes, or fewer for narrow rows, with the offset last.

    Axes beyond the rank of the rows are zero.
    """
    mean, axes, _, _ = pca(rows, count, threads)
    projection = np.zeros((min(count, len(mean)), len(mean) + 1), np.float32)
    projection[: len(axes)] = np.column_stack([axes, -axes @ mean])
    return projection


def paired_components(
    patches: np.ndarray, count: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atoms and biases of the linear layer whose responses are multiplied in pairs.

    They are the principal axes of centred patches, partly whitened, and last a constant, whose
    products with the others are their means.
    """
    _, axes, variances, _ = pca(patches, count - 1, threads)
    gains = (variances + 1e-4 * variances.max(initial=0)) ** (-_PARTIAL_WHITENING / 2)
    gains /= math.sqrt(variances @ gains**2)
    atoms, biases = np.zeros((count, patches.shape[1])), np.zeros(count)
    atoms[: len(gains)], biases[-1] = axes * gains[:, None], _CONSTANT
    return atoms, biases


def fold_whitening(
    atoms: np.ndarray, biases: np.ndarray, whitening: np.ndarray, coding: Coding
) -> tuple[np.ndarray, np.ndarray]:
    """Return filters and biases that give a patch the responses that the atoms give it whitened."""
    atoms = atoms.astype(np.float64)
    if coding.name in _CODED_BY_DISTANCE:  # ‖z − d‖² − ‖z‖²
        atoms, biases = -2 * atoms, np.square(atoms).sum(axis=1)
    folded = atoms @ whitening
    return folded[:, :-1].astype(np.float32), (folded[:, -1] + biases).astype(np.float32)


def standardization(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and scale. This overwrites the features."""
    means = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    features -= means
    variances = np.einsum("nf,nf->f", features, features, dtype=np.float64) / len(features)
    variances += _VARIANCE_FLOOR * variances.mean() or 1
    return means, np.sqrt(variances).astype(np.float32)
