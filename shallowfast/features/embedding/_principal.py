"""The principal subspace in which the graphs are built and the criteria solved."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from shallowfast._linalg.rows import Rows, checked_energies, inner_products, transposed
from shallowfast._linalg.spectra import numerical_rank, project, symmetric_eigen

# With more samples and more features than this, the axes come from this many samples.
MAX_EIGENPROBLEM = 3072


class Subspace(NamedTuple):
    mean: np.ndarray  # (n_features,)
    axes: np.ndarray  # (rank, n_features), orthonormal
    scores: np.ndarray  # (n_samples, rank), float64


def principal_subspace(rows: Rows, energy: float, at_least: int, threads: int) -> Subspace:
    """Keep the axes that hold ``energy`` of the variance, and ``at_least`` if there are."""
    n, width = rows.shape
    checked_energies("X", rows)
    mean = rows.sum(axis=0, dtype=np.float64) / n
    some = rows
    if min(n, width) > MAX_EIGENPROBLEM:
        some = rows[np.sort(np.random.default_rng(0).permutation(n)[:MAX_EIGENPROBLEM])]
    is_wide = some.shape[0] < width
    # float32 sees the head of the spectrum, but not its tail.
    quick = rows.dtype == np.float32 and energy <= 0.99
    for dtype in (np.float32, np.float64) if quick else (np.float64,):
        shifted, offset = some.astype(dtype, copy=False), mean.astype(dtype)
        if not sp.issparse(rows):
            shifted, offset = shifted - offset, np.zeros_like(offset)
        variances, vectors = symmetric_eigen(_centred_gram(shifted, offset, is_wide, threads))
        # What is left of the mean: by the data's own rounding, and by centring after the products.
        residue = np.finfo(rows.dtype).eps ** 2 * (mean @ mean) + 8 * np.finfo(dtype).eps * (
            offset @ offset
        )
        noise = some.shape[0] * residue
        rank = min(numerical_rank(variances), int(np.sum(variances > noise)), n - 1)
        # The tail's sum is accurate even where its terms are not.
        totals = np.cumsum(variances, dtype=np.float64)
        wanted = energy * totals[-1]
        if rank >= at_least and totals[rank - 1] >= wanted:
            break
    if rank == 0:
        raise ValueError(f"X has no variance to embed: its {n} sample(s) are all the same.")
    kept = min(max(np.searchsorted(totals[:rank], wanted) + 1, at_least), rank)
    axes = vectors[:, :kept].T
    if is_wide:
        mixes = axes / np.sqrt(variances[:kept, None])
        axes = inner_products(mixes, transposed(shifted), threads)
        axes -= np.outer(mixes.sum(axis=1), offset)
    mean, axes = mean.astype(rows.dtype), np.ascontiguousarray(axes, dtype=rows.dtype)
    if is_wide and some is rows:
        scores = vectors[:, :kept] * np.sqrt(variances[:kept])
    else:
        scores = project(rows, mean, axes, threads)
    return Subspace(mean, axes, np.ascontiguousarray(scores, dtype=np.float64))


def _centred_gram(rows: Rows, mean: np.ndarray, is_wide: bool, threads: int) -> np.ndarray:
    if not is_wide:
        columns = transposed(rows)
        return inner_products(columns, columns, threads) - rows.shape[0] * np.outer(mean, mean)
    overlaps = rows @ mean - mean @ mean / 2
    return inner_products(rows, rows, threads) - overlaps - overlaps[:, None]
