"""Principal component analysis of dense or sparse rows, or of their Gram matrix."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from shallowfast import _core
from shallowfast._linalg.eigen import significant_eigen, signs
from shallowfast._linalg.rows import Rows, inner_products, require_finite, transposed
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks, threads_for

_EPS32 = float(np.finfo(np.float32).eps)
_ROWS_PER_STEP, _MAX_PARTIAL_SUMS = 2048, 16
_CENTRED_VALUES = 2**16  # at a time, so that they are multiplied while in the cache


class PCA(NamedTuple):
    mean: np.ndarray  # (n_features,), in the rows' type
    axes: np.ndarray  # (n_axes, n_features), orthonormal, in the rows' type, with fixed `signs`
    variances: np.ndarray  # (n_axes,), float64: the mean square of the scores on each axis
    scores: np.ndarray | None  # (n_samples, n_axes), if they came with the axes; else `project`


def pca(
    rows: Rows, count: int | None = None, threads: int = 1, *, energy: float | None = None
) -> PCA:
    """Return the first ``count`` principal axes, or all. Axes of rounding noise are left out.

    With ``energy``, further axes are kept until they hold that share of the variance.
    """
    n, width = rows.shape
    dtype = np.float64 if energy and energy > 0.99 else rows.dtype
    mean, centred, gram, errors = _centred_products(rows, dtype, threads)
    if energy is None:
        values, vectors = significant_eigen(gram.astype(float, copy=False), count, threads, errors)
    else:
        wanted = energy * gram.trace(dtype=np.float64)
        values, vectors = significant_eigen(gram.astype(dtype, copy=False), None, threads, errors)
        if dtype == np.float32 and (len(values) < (count or 1) or values.sum() < wanted):
            # float32 is quicker, but sees only the head of the spectrum.
            mean, centred, gram, errors = _centred_products(rows, np.float64, threads)
            values, vectors = significant_eigen(gram, None, threads, errors)
        count = max(int(np.searchsorted(np.cumsum(values, dtype=float), wanted)) + 1, count or 1)
    count = min(count or n, n - 1)
    values, vectors = values[:count].astype(float), vectors[:, :count]
    axes, scores = vectors.T, None
    if n < width:
        # Sparse rows are not centred, but coefficients that sum to zero cancel their mean.
        mixes = (vectors - vectors.mean(axis=0)) / np.sqrt(values)
        axes = inner_products(mixes.T.astype(centred.dtype), transposed(centred), threads)
        scores = vectors * np.sqrt(values)
    flips = signs(axes)
    axes = np.multiply(axes, flips, dtype=rows.dtype, order="C")
    return PCA(
        mean.astype(rows.dtype), axes, values / n, None if scores is None else scores * flips.T
    )


def _centred_products(
    rows: Rows, dtype: DTypeLike, threads: int
) -> tuple[np.ndarray, Rows, np.ndarray, np.ndarray | float]:
    """Return the mean, the rows as multiplied, their products, and the products' rounding errors.

    The products are the centred Gram matrix or the scatter matrix, whichever is smaller.
    """
    (n, width), data_eps = rows.shape, float(np.finfo(rows.dtype).eps)
    rows = rows.astype(dtype, copy=False)
    if n < width:
        mean = mean_row(rows)
        rows = rows if sparse.issparse(rows) else rows - mean.astype(dtype)
        gram = inner_products(rows, rows, threads)
        sizes, mean_squares = gram.diagonal().max().astype(float), mean @ mean
        center_gram(gram)
    elif sparse.issparse(rows):
        mean, columns = mean_row(rows), transposed(rows)
        gram = inner_products(columns, columns, threads)
        sizes, mean_squares = gram.diagonal().astype(float), mean**2
        gram = gram - n * np.outer(mean, mean)
    else:
        mean, gram = covariance(rows, threads)
        gram *= n
        sizes, mean_squares = gram.diagonal(), mean**2
    # Centring does not remove the error with which the values themselves were rounded.
    errors = float(np.finfo(dtype).eps) * sizes + data_eps**2 * np.sqrt(n) * mean_squares
    return mean, rows, gram, errors


def mean_row(rows: Rows) -> np.ndarray:
    """Return the mean in float64. SciPy's ``sum`` adds in the rows' type, whatever is asked."""
    if sparse.issparse(rows):
        return np.bincount(rows.indices, rows.data, rows.shape[1]) / rows.shape[0]
    return rows.mean(axis=0, dtype=np.float64)


def center_gram(gram: np.ndarray) -> np.ndarray:
    """Make a Gram matrix that of the centred rows, in place. Return its former column means."""
    means = gram.mean(axis=0, dtype=np.float64)
    gram -= means.astype(gram.dtype)
    gram -= (means - means.mean()).astype(gram.dtype)[:, None]
    return means


def covariance(rows: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance, summed in float64."""
    n, width = rows.shape
    # Products about a rough mean keep their digits in float32.
    origin = rows[:: n // 256 + 1].mean(axis=0, dtype=np.float64).astype(rows.dtype)

    def add_up(part: slice) -> np.ndarray:
        totals = np.zeros((1 + width, width))
        for start in range(part.start, part.stop, _ROWS_PER_STEP):
            columns = (rows[start : min(start + _ROWS_PER_STEP, part.stop)] - origin).T
            totals[0] += columns @ np.ones(columns.shape[1], rows.dtype)
            totals[1:] += inner_products(columns, columns, threads)
        return totals

    # With many features, partial sums would be large, and threads share each product instead.
    parts = even_slices(n, n if width > 256 else max(_ROWS_PER_STEP, n // _MAX_PARTIAL_SUMS + 1))
    totals, *others = map_tasks(add_up, parts, threads_for(rows.size * (width + 50), threads))
    for other in others:
        totals += other
    totals /= n
    shift, products = totals[0], totals[1:]
    products -= np.outer(shift, shift)
    return origin + shift, products


def project(rows: Rows, mean: np.ndarray, axes: np.ndarray, threads: int) -> np.ndarray:
    """Return ``(rows - mean) @ axes.T`` in the axes' type.

    Dense rows may be of any real type, and may be grey images, which are flattened when read.
    Rows whose result is not finite raise an ImageError.
    """
    is_readable = type(rows) is np.ndarray and rows.dtype.isnative and rows.dtype.char not in "eg"
    if is_readable and rows.flags.aligned and axes.dtype == np.float32 and len(rows) >= len(axes):
        # The kernel converts, centres and multiplies in one pass, up to 1.5× as fast as BLAS. It
        # refuses extreme values, which BLAS then takes.
        images = rows.reshape(1, len(rows), -1) if rows.ndim == 2 or len(rows) == 1 else rows
        with suppress(ValueError):
            return _core.project_rows(images[..., None], mean, axes, threads)

    # float64 has the digits to take the mean off afterwards.
    offsets, is_exact = axes @ mean, rows.dtype == axes.dtype == np.float64

    def of_part(part: slice) -> np.ndarray:
        some = rows[part].reshape(-1, len(mean))
        with np.errstate(over="ignore", invalid="ignore"):
            if is_exact:
                return some @ axes.T - offsets
            return np.subtract(some, mean, dtype=axes.dtype) @ axes.T

    if sparse.issparse(rows):
        projected = inner_products(rows, axes, threads) - offsets
    else:
        values = _CENTRED_VALUES * (16 if is_exact and rows.ndim == 2 else 1)
        parts = even_slices(len(rows), max(values // len(mean), 2 * len(axes)))
        threads = threads_for(rows.size * (len(axes) + 20), threads)
        projected = np.concatenate(map_tasks(of_part, parts, threads))
    require_finite(projected)
    return projected


def thin_svd(rows: Rows, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the left singular vectors, and the singular values that are not rounding noise."""
    is_wide = rows.shape[0] <= rows.shape[1]
    short = rows if is_wide else transposed(rows)
    squares, vectors = significant_eigen(inner_products(short, short, threads))
    values = np.sqrt(squares)
    return vectors if is_wide else inner_products(rows, (vectors / values).T, threads), values


def gram_whitener(gram: np.ndarray, count: int | None = None) -> np.ndarray:
    """Return the map from inner products with some rows to coordinates on their leading axes.

    ``gram`` holds the rows' products with each other, in float64 but as exact as float32.
    """
    values, vectors = significant_eigen(gram, count, errors=_EPS32 * gram.diagonal().max())
    return vectors / np.sqrt(values)
