"""Eigenvectors of symmetric matrices: the solver, the noise threshold and the rule for signs."""

import numpy as np
from scipy import linalg

from shallowfast._linalg._eigen import diagonalize
from shallowfast._linalg.rows import inner_products

# Lanczos stops at this residual, as a share of each eigenvalue.
_RESIDUAL = 1e-6


def symmetric_eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, greatest first, and the eigenvectors as columns."""
    vectors = np.array(matrix, order="C")
    values = diagonalize(vectors)
    return values[::-1], vectors[::-1].T


def leading_eigen(matrix: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """`symmetric_eigen` for the first few, of a float64 matrix with no negative eigenvalue."""
    size = len(matrix)
    if size >= 8 * count + 256 and (found := _block_lanczos(matrix, count, threads)):
        return found
    if 5 * count > size:
        values, vectors = symmetric_eigen(matrix)
        return values[:count], vectors[:, :count]
    values, vectors = linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    return values[::-1], vectors[:, ::-1]


def _block_lanczos(
    matrix: np.ndarray, count: int, threads: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the leading eigenpairs, or None if they have not converged in half the dimensions.

    On the Gram matrices of images this is 1.3 to 5 times as fast as LAPACK. ARPACK is about as
    fast, but can miss copies of a repeated eigenvalue.
    """
    size, width = len(matrix), min(max(count // 8, 8), 24)
    basis, projected = np.empty((size // 2, size)), np.zeros((size // 2, size // 2))
    block = np.linalg.qr(np.random.default_rng(0).standard_normal((size, width)))[0].T
    next_check = 3 * count + 4 * width
    for end in range(width, size // 2 + 1, width):
        new, known = slice(end - width, end), basis[:end]
        basis[new] = block
        product = inner_products(matrix, basis[new], threads).T
        projected[new, :end] = projected.T[new, :end] = product @ known.T
        rest = product - projected[new, :end] @ known
        block = linalg.qr(rest.T, mode="economic", check_finite=False)[0].T
        block -= block @ known.T @ known  # again, since QR magnifies what rounding left
        block = linalg.qr(block.T, mode="economic", check_finite=False)[0].T
        if end < min(next_check, size // 2 - width + 1):
            continue
        next_check = end + end // 4
        values, mixes = symmetric_eigen(projected[:end, :end])
        values, mixes = values[:count], mixes[:, :count]
        # A block finds no more copies of an eigenvalue than it has vectors.
        if (values[width - 1 :] >= (1 - _RESIDUAL) * values[: 1 - width]).any():
            return None
        if (np.linalg.norm(mixes[new].T @ rest, axis=1) <= _RESIDUAL * values).all():
            return values, known.T @ np.ascontiguousarray(mixes)
    return None


def significant_eigen(
    gram: np.ndarray, count: int | None = None, threads: int = 1, errors: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """`leading_eigen` of a Gram or scatter matrix, without the pairs that are rounding noise.

    Entry (i, j) may be off by √(errors[i] errors[j]), besides the rounding of the matrix's type.
    """
    size = len(gram)
    values, vectors = leading_eigen(gram, min(count or size, size), threads)
    own_errors = np.einsum("i,ij,ij->j", errors, vectors, vectors) if np.ndim(errors) else errors
    noise = 4 * np.sqrt(size) * (own_errors + np.finfo(gram.dtype).eps * abs(values[0]))
    kept = values > noise
    if kept.all():
        return values, vectors
    if len(values) < size and np.ndim(errors):
        # A faint feature's component may lie below the noise of strong ones.
        values, vectors = significant_eigen(gram, None, threads, errors)
        return values[:count], vectors[:, :count]
    return values[kept], vectors[:, kept]


def signs(vectors: np.ndarray) -> np.ndarray:
    """Return a column of ±1 that makes the largest entry of each row positive.

    Of entries that are nearly equal the first counts, so that rounding does not decide.
    """
    magnitudes = np.abs(vectors)
    peaks = np.argmax(magnitudes >= (1 - 1e-4) * magnitudes.max(axis=1, keepdims=True), axis=1)
    return np.sign(np.take_along_axis(vectors, peaks[:, None], axis=1))
