"""The principal subspace in which the graphs are built and the criteria solved."""

from typing import NamedTuple

import numpy as np

from shallowfast._linalg.pca import pca, project
from shallowfast._linalg.rows import Rows, checked_energies

# With more samples and more features than this, the axes come from this many samples.
MAX_EIGENPROBLEM = 3072


class Subspace(NamedTuple):
    mean: np.ndarray  # (n_features,)
    axes: np.ndarray  # (rank, n_features), orthonormal
    scores: np.ndarray  # (n_samples, rank), float64


def principal_subspace(rows: Rows, energy: float, at_least: int, threads: int) -> Subspace:
    """Keep the axes that hold ``energy`` of the variance, and ``at_least`` if there are."""
    n, sample = rows.shape[0], rows
    checked_energies("X", rows)
    if min(rows.shape) > MAX_EIGENPROBLEM:
        sample = rows[np.sort(np.random.default_rng(0).permutation(n)[:MAX_EIGENPROBLEM])]
    mean, axes, _, scores = pca(sample, at_least, threads, energy=energy)
    if not len(axes):
        raise ValueError(f"X has no variance to embed: its {n} sample(s) are all the same.")
    if sample is not rows:
        mean, scores = (rows.sum(axis=0, dtype=np.float64) / n).astype(rows.dtype), None
    if scores is None:
        scores = project(rows, mean, axes, threads)
    return Subspace(mean, axes, np.ascontiguousarray(scores, dtype=np.float64))
