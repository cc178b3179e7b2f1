"""The two distances of the face protocol, on dense or sparse features."""

from typing import Any

import numpy as np
from scipy import sparse

from shallowfast._checks import check_choice
from shallowfast._matrices import Matrix, StoredMatrix

METRICS = ("cosine", "chi2")


def prepare(matrix: Matrix, metric: str) -> StoredMatrix:
    """Return the matrix in the form that `distances` needs."""
    stored = matrix.stored()
    if check_choice("metric", metric, METRICS) == "cosine":
        return stored
    if sparse.issparse(stored.values) and stored.values.data.min(initial=1) > 0:
        return stored
    values = sparse.csr_matrix(stored.values, copy=True)
    values.eliminate_zeros()
    if values.data.min(initial=1) < 0:
        raise ValueError(
            "Negative values in data: the chi-square distance compares histograms. After "
            'WhitenedPCA, use metric="cosine".'
        )
    return StoredMatrix(values, stored.threads)


def sizes(matrix: StoredMatrix, metric: str) -> np.ndarray:
    """Return what each row alone adds to a distance: its norm, or for chi-square its sum."""
    if metric == "cosine":
        return np.sqrt(matrix.squared_norms())
    return _row_sums(matrix.values)


def combine(overlap: np.ndarray, first: np.ndarray, second: np.ndarray, metric: str) -> np.ndarray:
    if metric == "cosine":
        return np.clip(1 - overlap / np.maximum(first * second, 1e-300), 0, 2)
    # (a − b)² / (a + b) = a + b − 4ab / (a + b), whose last term needs only the shared columns.
    return np.maximum(first + second - 4 * overlap, 0)


def paired_overlaps(first: StoredMatrix, second: StoredMatrix, metric: str) -> np.ndarray:
    a, b = first.values, second.values
    if metric == "chi2":
        inverse_sums = (a + b).astype(np.float64).power(-1)
        return _row_sums(inverse_sums.multiply(a).multiply(b))
    if sparse.issparse(b):
        a, b = b, a
    return _row_sums(a.multiply(b) if sparse.issparse(a) else a * b)


def _row_sums(values: Any) -> np.ndarray:
    return np.asarray(values.sum(axis=1, dtype=np.float64)).ravel()
