"""The two distances of the face protocol, on dense or sparse features."""

from typing import Literal, TypeAlias, get_args

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from shallowfast import _core
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._linalg.rows import energies, reciprocal, sparse_kernel_pays
from shallowfast._support.checks import check_choice

Metric: TypeAlias = Literal["cosine", "chi2"]
METRICS = get_args(Metric)
MIN_SQUARE = 1e-31
OUT_OF_RANGE = (
    "The features contain NaN, infinity, or values too large or too small to square in float32. "
    "Rescale them."
)
NEGATIVE_VALUES = (
    "Negative values in data: the chi-square distance compares histograms. After WhitenedPCA, "
    'use metric="cosine".'
)


def prepare(matrix: Matrix, metric: str) -> StoredMatrix:
    """Return the matrix in the form that `class_distances` needs."""
    stored = matrix.stored()
    if check_choice("metric", metric, METRICS) == "cosine":
        return stored
    if sparse.issparse(stored.values) and stored.values.data.min(initial=1) > 0:
        return stored
    values = sparse.csr_matrix(stored.values, copy=True)
    values.eliminate_zeros()
    if values.data.min(initial=1) < 0:
        raise ValueError(NEGATIVE_VALUES)
    return StoredMatrix(values, stored.threads)


def require_contrast(gallery: StoredMatrix, metric: str) -> None:
    """Refuse rows so similar that their distances would be rounding noise."""
    rows = gallery.values[:: max(gallery.n_rows // 32, 1)].astype(np.float64)
    rows = normalize(rows) if metric == "cosine" else rows
    energy, shared = energies(rows).mean(), np.square(np.asarray(rows.mean(axis=0))).sum()
    if 1e-12 * energy < energy - shared < 3e-6 * energy:
        raise ValueError(
            "The features differ too little for distances in float32. Subtract what they all share."
        )


def sizes(matrix: StoredMatrix, metric: str) -> np.ndarray:
    """Return what each row alone adds to a distance: its norm, or for chi-square its sum."""
    if metric == "cosine":
        squares = matrix.squared_norms()
        if not ((squares == 0) | ((squares > MIN_SQUARE) & (squares < np.inf))).all():
            raise ValueError(OUT_OF_RANGE)
        return np.sqrt(squares)
    return np.asarray(matrix.values.sum(axis=1, dtype=np.float64)).ravel()


def class_distances(
    gallery: StoredMatrix,
    gallery_sizes: np.ndarray,
    labels: np.ndarray,
    probes: StoredMatrix,
    metric: str,
) -> np.ndarray:
    """Return ``(probes, classes)``: the distance to the nearest row of each class."""
    own = sizes(probes, metric)
    if metric == "chi2":
        # (a − b)² / (a + b) = a + b − 4ab / (a + b), whose last term needs only the shared columns.
        scores = 4 * gallery.gram(probes, harmonic=True) - gallery_sizes[:, None]
        return np.maximum(own - _class_maxima(scores, labels), 0).T
    gains = reciprocal(gallery_sizes)
    if sparse_kernel_pays(gallery.values, probes.values):
        best = _class_maxima(gallery.gram(probes) * gains[:, None], labels)
    else:
        best = _core.class_maxima(gallery.features, gains, labels, probes.features, probes.threads)
    if not np.isfinite(best).all():
        raise ValueError(OUT_OF_RANGE)
    best *= -reciprocal(own)
    best += 1
    return best.clip(0, 2, out=best).T


def _class_maxima(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels)
    return np.maximum.reduceat(scores[np.argsort(labels, kind="stable")], sizes.cumsum() - sizes)
