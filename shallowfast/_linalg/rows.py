"""Matrices whose rows are samples, dense or CSR: checks, norms and threaded inner products."""

from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import validate_data

from shallowfast import _core
from shallowfast._support.errors import ImageError
from shallowfast._support.memory import require_memory
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks, threads_for

Rows: TypeAlias = Any  # a 2-D ndarray or a csr_array, of float32 or float64
# Costs in dense multiply-adds: of one entry against 16 rows in the sparse kernel, and of copying
# one entry into a dense tile.
_SPARSE_STEP, _ENTRY_COPY = 110, 100
_TILE_ROWS, _TILE_COLUMNS, _PANEL_ROWS = 768, 256, 16  # as in the core's `row_products`
# Squared norms in this range leave a type room for the products and quotients of the solvers.
_SAFE_SQUARES = {"f": (1e-16, 1e16), "d": (1e-290, 1e290)}
_UNTHREADED_WORK = 2**18  # multiply-adds, for which BLAS starts no threads


def working_dtype(*arrays: Any) -> type[np.floating]:
    """Return float32 if it holds every value of the arrays' types exactly, else float64."""
    for array in arrays:
        if array.dtype.itemsize > (4 if array.dtype.kind == "f" else 2):
            return np.float64
    return np.float32


def real_array(name: str, values: Any, *, or_sparse: bool = False) -> Any:
    array = values if or_sparse and sp.issparse(values) else np.asarray(values)
    if array.dtype.kind not in "biuf":
        found = type(values).__name__ if array.dtype == object else array.dtype
        raise ValueError(f"{name} must be an array of real numbers, not {found}.")
    return array


def is_plain(X: Any) -> bool:
    """Whether ``X`` is a matrix of real numbers that scikit-learn's checks would leave as it is."""
    return (
        type(X) in (np.ndarray, sp.csr_array, sp.csr_matrix)
        and X.ndim == 2
        and min(X.shape) > 0
        and X.dtype.kind in "iuf"
    )


def is_as_at_fit(estimator: Any, X: Any) -> bool:
    """Whether ``X`` has the form that the estimator was fitted on. Its values are not checked."""
    state = vars(estimator)
    return (
        is_plain(X)
        and X.shape[1] == state.get("n_features_in_")
        and "feature_names_in_" not in state
    )


def validated(estimator: Any, X: Any, reset: bool, dtype: Any = None) -> Any:
    """scikit-learn's ``validate_data``, but quicker on the usual input, and naming bad rows."""
    if not (is_plain(X) if reset else is_as_at_fit(estimator, X)):
        _refuse_files(type(estimator).__name__, X)
        options = {"accept_sparse": "csr", "ensure_all_finite": False}
        with np.errstate(over="ignore"):
            X = validate_data(estimator, X, reset=reset, dtype=dtype or "numeric", **options)
    elif reset:
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
    with np.errstate(over="ignore"):
        rows = X.astype(dtype or (np.float64 if X.dtype.char in "gO" else X.dtype), copy=False)
    if X.dtype.kind in "fO":
        require_finite(rows)
    return rows


def _refuse_files(owner: str, X: Any) -> None:
    is_list = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    if isinstance(next(iter(X), None) if is_list else X, str | PathLike):
        raise ValueError(
            f"{owner} takes arrays of numbers, not paths or other text. To read image files, wrap "
            "it in ImagePipeline, or use load_images."
        )
    if hasattr(X, "getbands"):  # NumPy would read each row of a Pillow image as a sample
        raise ValueError(f"{owner} takes samples, and X is one Pillow image. Pass [image].")


def require_finite(rows: Rows) -> None:
    """Raise an ImageError for the rows that hold NaN or infinity."""
    values = rows.data if sp.issparse(rows) else rows
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(np.vecdot(values, values)).all():  # quicker than a test of each value
            return
    if len(bad := np.flatnonzero(~np.isfinite(peaks(rows)))):
        cause = f"it contains NaN, infinity or values too large for {rows.dtype}."
        raise ImageError(dict.fromkeys(bad.tolist(), cause))


def as_rows(name: str, array: Any, dtype: type[np.floating]) -> Rows:
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, with a row for each vector; its shape is {array.shape}."
        )
    if not sp.issparse(array):
        return np.require(array, dtype, ["A", "E"] if array.flags.forc else ["A", "C", "E"])
    # A new csr_array would forget that its indices are sorted, and check them all again.
    is_ready = array.format == "csr" and array.dtype == dtype and array.has_canonical_format
    if is_ready and type(array) is sp.csr_array:
        return array
    rows = sp.csr_array(array, dtype=dtype)
    if is_ready:
        rows.has_canonical_format = True
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def row_run(X: Any, start: int, stop: int) -> Any:
    """Return ``X[start:stop]``. SciPy would copy the entries of a CSR matrix, and this does not."""
    if not (sp.issparse(X) and X.format == "csr" and X.has_canonical_format):
        return X[start:stop]
    run, entries = sp.csr_array((stop - start, X.shape[1])), slice(X.indptr[start], X.indptr[stop])
    run.indptr = X.indptr[start : stop + 1] - entries.start
    run.indices, run.data, run.has_canonical_format = X.indices[entries], X.data[entries], True
    return run


def dense(rows: Rows) -> np.ndarray:
    return rows.toarray() if sp.issparse(rows) else rows


def transposed(rows: Rows) -> Rows:
    return rows.T.tocsr() if sp.issparse(rows) else rows.T


def energies(rows: Rows) -> np.ndarray:
    """Return the squared norm of each row, as float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(rows):
            return rows.astype(np.float64, copy=False).power(2).sum(axis=1)
        return np.vecdot(rows, rows).astype(np.float64)


def peaks(rows: Rows) -> np.ndarray:
    """Return the largest magnitude in each row."""
    return dense(abs(rows).max(axis=1)).ravel()


def _can_square(rows: Rows, squares: np.ndarray) -> bool:
    """Whether each row is zero, or has a squared norm well within its type's range."""
    low, high = _SAFE_SQUARES[rows.dtype.char]
    is_safe = (low <= squares) & (squares <= high)
    return bool(is_safe.all()) or not peaks(rows[np.flatnonzero(~is_safe)]).any()


def safe_to_square(name: str, rows: Rows) -> Rows:
    """Return the rows, as float64 if their scale is too extreme for float32."""
    if _can_square(rows, energies(rows)):
        return rows
    if rows.dtype == np.float32:
        return safe_to_square(name, rows.astype(np.float64))
    raise ValueError(
        f"{name} contains NaN, infinity, or rows too large or too small to square in float64."
    )


def unit_rows(rows: Rows) -> Rows:
    """Return finite rows of any scale at unit norm. Rows of zeros stay so."""
    squares = energies(rows)
    if not _can_square(rows, squares):
        rows = scale_rows(rows, -np.frexp(peaks(rows))[1], np.ldexp)
        squares = energies(rows)
    return scale_rows(rows, reciprocal(np.sqrt(squares)).astype(rows.dtype))


def scale_rows(rows: Rows, factors: np.ndarray, operation: np.ufunc = np.multiply) -> Rows:
    """Apply an operation that keeps zeros to each row and its factor."""
    if not sp.issparse(rows):
        return operation(rows, factors[:, None])
    data = operation(rows.data, np.repeat(factors, np.diff(rows.indptr)))
    return sp.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def rows_per_task(count: int) -> int:
    """Return a size that makes several tasks, each large enough for BLAS to run near its peak."""
    return min(max(-(-count // 4), 128), 512)


def inner_products(a: Rows, b: Rows, threads: int = 1) -> np.ndarray:
    """Return ``a @ b.T`` as a dense array. Passing one matrix twice halves the work."""
    shape = a.shape[0], b.shape[0]
    if type(a) is type(b) is np.ndarray and a.size * len(b) <= _UNTHREADED_WORK:
        return (a @ b.T).astype(a.dtype, copy=False)
    require_memory(
        shape[0] * shape[1] * (12 if sp.issparse(a) and sp.issparse(b) else a.dtype.itemsize),
        f"The inner products of {shape[0]:,} by {shape[1]:,} vectors",
        "Use fewer of them.",
    )
    if sp.issparse(a) and sp.issparse(b) and a.dtype == b.dtype == np.float32:
        left = compiled_rows(a, threads)
        right = left if a is b else compiled_rows(b, threads)
        if sparse_kernel_pays(a, b):
            return left.gram(right, False, threads).astype(a.dtype)
        return _core.row_products(left, right, threads).astype(a.dtype)
    out = np.empty(shape, a.dtype)
    if sp.issparse(a) or sp.issparse(b):
        rows, other, view = (a, b, out) if sp.issparse(a) else (b, a, out.T)
        columns = transposed(other) if sp.issparse(other) else np.ascontiguousarray(other.T)
        parts = even_slices(rows.shape[0], rows_per_task(rows.shape[0]))
        map_tasks(lambda part: np.copyto(view[part], dense(rows[part] @ columns)), parts, threads)
        return out

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        np.matmul(a[rows], b[columns].T, out=out[tile])
        if a is b and rows != columns:
            out[columns, rows] = out[tile].T

    down = even_slices(shape[0], rows_per_task(shape[0]))
    across = down if a is b else even_slices(shape[1], 2048)
    tiles = [(i, j) for i in down for j in across if a is not b or i.start <= j.start]
    map_tasks(fill, tiles, threads_for(out.size * a.shape[1], threads))
    return out


def sparse_kernel_pays(a: Rows, b: Rows) -> bool:
    """Whether ``a @ b.T`` is faster entry by entry than on blocks that are made dense."""
    if not (sp.issparse(a) and sp.issparse(b)):
        return False
    (n, width), m = a.shape, b.shape[0]
    # Each matrix is copied once for each tile of the other.
    copies = a.nnz * -(-m // _TILE_COLUMNS) + b.nnz * -(-n // _TILE_ROWS)
    dense_cost = n * (m + _PANEL_ROWS) * width + _ENTRY_COPY * copies
    return _SPARSE_STEP * a.nnz * -(-m // _PANEL_ROWS) < dense_cost


def compiled_rows(rows: Rows, threads: int) -> _core.SparseFeatures:
    """Hand a canonical float32 CSR matrix to the compiled core."""
    if rows.shape[1] >= 2**31:
        raise ValueError(f"{rows.shape[1]:,} features are too many: the limit is 2³¹.")
    starts = np.ascontiguousarray(rows.indptr, np.int64)
    indices = np.ascontiguousarray(rows.indices, np.int32)
    values = np.ascontiguousarray(rows.data)
    return _core.SparseFeatures(starts, indices, values, rows.shape[1], threads)
