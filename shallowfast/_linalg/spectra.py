"""The steps of a PCA: covariances, eigenvectors, singular vectors and projections."""

import numpy as np
from scipy import linalg, sparse

from shallowfast import _core
from shallowfast._linalg._eigen import diagonalize
from shallowfast._linalg.rows import Rows, inner_products, transposed
from shallowfast._support.tasks import even_slices, map_tasks, threads_for

# Lanczos stops at this residual, as a share of each eigenvalue.
_RESIDUAL = 1e-6
_ROWS_A_STEP, _MOST_PARTIAL_SUMS = 2048, 16
_CENTRED_VALUES = 2**16  # at a time, so that they are multiplied while in the cache


def covariance(rows: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance, summed in float64."""
    # Products about a rough mean keep their digits in float32.
    origin = rows[:: len(rows) // 256 + 1].mean(axis=0, dtype=np.float64).astype(rows.dtype)

    def add_up(part: slice) -> np.ndarray:
        totals = np.zeros((1 + len(origin), len(origin)))
        for start in range(part.start, part.stop, _ROWS_A_STEP):
            centred = rows[start : min(start + _ROWS_A_STEP, part.stop)] - origin
            totals[0] += np.ones(len(centred), rows.dtype) @ centred
            totals[1:] += centred.T @ centred
        return totals

    parts = even_slices(len(rows), max(_ROWS_A_STEP, len(rows) // _MOST_PARTIAL_SUMS + 1))
    totals = np.add.reduce(
        map_tasks(add_up, parts, threads_for(rows.size * (rows.shape[1] + 50), threads))
    ) / len(rows)
    return origin + totals[0], totals[1:] - np.outer(totals[0], totals[0])


def project(rows: Rows, mean: np.ndarray, axes: np.ndarray, threads: int) -> np.ndarray:
    """Return ``(rows - mean) @ axes.T`` in the axes' type.

    Dense rows may be of any real type, and may be grey images, which are flattened when read.
    """
    if sparse.issparse(rows):
        return inner_products(rows, axes, threads) - axes @ mean
    if (
        axes.dtype == np.float32
        and len(rows) >= len(axes)
        and rows.dtype.isnative
        and rows.flags.aligned
        and rows.dtype.char != "e"
    ):
        is_matrix = rows.ndim == 2 or len(rows) == 1
        images = rows.reshape(1, len(rows), -1) if is_matrix else rows
        return _core.project_rows(images[..., None], mean, axes, threads)

    # float64 has the digits to take the mean off afterwards.
    offsets, is_exact = axes @ mean, rows.dtype == axes.dtype == np.float64

    def of_part(part: slice) -> np.ndarray:
        some = rows[part].reshape(-1, len(mean))
        with np.errstate(over="ignore", invalid="ignore"):
            if is_exact:
                return some @ axes.T - offsets
            return np.subtract(some, mean, dtype=axes.dtype) @ axes.T

    values = _CENTRED_VALUES * (16 if is_exact and rows.ndim == 2 else 1)
    parts = even_slices(len(rows), max(values // len(mean), 2 * len(axes)))
    projected = np.concatenate(
        map_tasks(of_part, parts, threads_for(rows.size * (len(axes) + 20), threads))
    )
    if not np.isfinite(projected).all():
        raise ValueError(f"X contains NaN, infinity or values too large for {axes.dtype}.")
    return projected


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
    """Return None if half of the space is not enough.

    ARPACK and LAPACK read the whole matrix for each vector. This reads it once for a block.
    """
    size, width = len(matrix), min(max(count // 8, 8), 24)
    basis, projected = np.empty((size // 2, size)), np.zeros((size // 2, size // 2))
    block = np.linalg.qr(np.random.default_rng(0).standard_normal((size, width)))[0].T
    next_check = 3 * count + 4 * width
    for end in range(width, size // 2 + 1, width):
        new, known = slice(end - width, end), basis[:end]
        basis[new] = block
        image = inner_products(matrix, basis[new], threads).T
        projected[new, :end] = projected.T[new, :end] = image @ known.T
        rest = image - projected[new, :end] @ known
        block = linalg.qr(rest.T, mode="economic", check_finite=False)[0].T
        block -= block @ known.T @ known  # what rounding left, which scaling may have magnified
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
