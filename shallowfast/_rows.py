"""Matrices whose rows are samples, dense or CSR: checks, norms and threaded inner products."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from shallowfast._runtime import require_memory
from shallowfast._tasks import even_slices, map_tasks

Rows: TypeAlias = Any  # a 2-D ndarray or a csr_array, of float32 or float64

# BLAS does about this many multiply-adds in the time that a sparse product takes for one.
SPARSE_COST = 100
_TILE_ELEMENTS = 2**22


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


def as_rows(name: str, array: Any, dtype: type[np.floating]) -> Rows:
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, with a row for each vector; its shape is {array.shape}."
        )
    if not sp.issparse(array):
        return np.asarray(array, dtype=dtype, order=None if array.flags.forc else "C")
    rows = sp.csr_array(array, dtype=dtype)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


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


def checked_energies(name: str, rows: Rows) -> np.ndarray:
    """Return ``energies(rows)``, having refused rows whose products cannot be represented."""
    result, limits = energies(rows), np.finfo(rows.dtype)
    if not (result < limits.max * limits.eps).all():
        raise ValueError(f"{name} contains NaN, infinity or values too large for {rows.dtype}.")
    faint = np.flatnonzero(result < limits.tiny / limits.eps)
    if len(faint) and abs(rows[faint]).sum() > 0:
        raise ValueError(f"{name} has rows too small to square in {rows.dtype}. Rescale it.")
    return result


def scale_rows(rows: Rows, factors: np.ndarray) -> Rows:
    factors = factors.astype(rows.dtype)
    if not sp.issparse(rows):
        return rows * factors[:, None]
    data = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sp.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def row_slices(count: int) -> list[slice]:
    """Cut rows into tasks: enough to share out, but tall enough for BLAS to run near its peak."""
    return even_slices(count, min(max(-(-count // 4), 128), 512))


def inner_products(a: Rows, b: Rows, threads: int = 1) -> np.ndarray:
    """Return ``a @ b.T`` as a dense array. Passing one matrix twice halves the work."""
    shape = a.shape[0], b.shape[0]
    require_memory(
        shape[0] * shape[1] * a.dtype.itemsize,
        f"The inner products of {shape[0]:,} by {shape[1]:,} vectors",
        "Use fewer of them.",
    )
    if sp.issparse(a) and sp.issparse(b):
        return _sparse_inner_products(a, b, threads)
    out = np.empty(shape, a.dtype)
    if sp.issparse(a) or sp.issparse(b):
        rows, other, view = (a, b, out) if sp.issparse(a) else (b, a, out.T)
        columns = np.ascontiguousarray(other.T)
        parts = row_slices(rows.shape[0])
        map_tasks(lambda part: np.copyto(view[part], rows[part] @ columns), parts, threads)
        return out

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        np.matmul(a[rows], b[columns].T, out=out[tile])
        if a is b and rows != columns:
            out[columns, rows] = out[tile].T

    down = row_slices(shape[0])
    across = down if a is b else even_slices(shape[1], 2048)
    tiles = [(i, j) for i in down for j in across if a is not b or i.start <= j.start]
    map_tasks(fill, tiles, threads)
    return out


def _sparse_inner_products(a: Rows, b: Rows, threads: int) -> np.ndarray:
    """Histograms put most of their entries in a few columns. Those go to BLAS as dense tiles."""
    counts = [np.bincount(rows.indices, minlength=a.shape[1]) for rows in (a, b)]
    pairs = counts[0] * counts[1]
    # A tile costs its product, and about one sparse multiply-add an entry to fill.
    is_full = pairs > a.shape[0] * b.shape[0] / SPARSE_COST + a.shape[0] + b.shape[0]
    full, thin = np.flatnonzero(is_full), np.flatnonzero(~is_full & (pairs > 0))
    out = np.empty((a.shape[0], b.shape[0]), a.dtype)
    left, right = a[:, thin], b[:, thin].T.tocsr()
    parts = row_slices(len(out))
    map_tasks(lambda part: (left[part] @ right).toarray(out=out[part]), parts, threads)
    if len(full):
        left = a[:, full].tocsc()
        right = left if a is b else b[:, full].tocsc()
        for columns in even_slices(len(full), max(_TILE_ELEMENTS // max(out.shape), 1024)):
            tile = left[:, columns].toarray()
            out += inner_products(tile, tile if a is b else right[:, columns].toarray(), threads)
    return out
