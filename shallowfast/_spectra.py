"""Eigenvectors and singular vectors, from the smaller of a matrix's two Gram matrices."""

import numpy as np

from shallowfast._eigen import diagonalize
from shallowfast._rows import Rows, inner_products, transposed


def symmetric_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, greatest first, and the eigenvectors as columns."""
    vectors = np.array(matrix, order="C")
    values = diagonalize(vectors)
    return values[::-1], vectors[::-1].T


def numerical_rank(eigenvalues: np.ndarray) -> int:
    """Count the eigenvalues of a Gram matrix that are not rounding noise."""
    noise = eigenvalues[0] * np.finfo(eigenvalues.dtype).eps * 4 * np.sqrt(len(eigenvalues))
    return int(np.count_nonzero(eigenvalues > noise))


def thin_svd(rows: Rows, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the left singular vectors, and the singular values that are not rounding noise."""
    is_wide = rows.shape[0] <= rows.shape[1]
    short = rows if is_wide else transposed(rows)
    squares, vectors = symmetric_eigen(inner_products(short, short, threads))
    rank = numerical_rank(squares)
    values, vectors = np.sqrt(squares[:rank]), vectors[:, :rank]
    return vectors if is_wide else inner_products(rows, (vectors / values).T, threads), values
