"""The principal subspace in which the graphs are built and the criteria solved."""

from typing import NamedTuple

import numpy as np

from shallowfast._linalg.pca import mean_row, pca, project
from shallowfast._linalg.rows import Rows, safe_to_square

# With more samples and more features than this, the axes come from this many samples.
MAX_EIGENPROBLEM = 3072


class Subspace(NamedTuple):
    mean: np.ndarray  # (n_features,)
    axes: np.ndarray  # (rank, n_features), orthonormal
    scores: np.ndarray  # (n_samples, rank), float64


def principal_subspace(rows: Rows, energy: float, min_axes: int, threads: int) -> Subspace:
    """Keep the axes that hold ``energy`` of the variance, and ``min_axes`` if the rank allows."""
    rows = safe_to_square("X", rows)
    n, sample = rows.shape[0], rows
    if min(rows.shape) > MAX_EIGENPROBLEM:
        sample = rows[np.sort(np.random.default_rng(0).permutation(n)[:MAX_EIGENPROBLEM])]
    mean, axes, _, scores = pca(sample, min_axes, threads, energy=energy)
    if not len(axes):
        raise ValueError(f"X has no variance to embed: its {n} sample(s) are all the same.")
    if sample is not rows:
        mean, scores = mean_row(rows).astype(rows.dtype), None
    if scores is None:
        scores = project(rows, mean, axes, threads)
    return Subspace(mean, axes, np.ascontiguousarray(scores, dtype=np.float64))
