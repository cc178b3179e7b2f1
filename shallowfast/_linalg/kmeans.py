"""Two kinds of k-means, on the kernel that assigns rows to atoms.

scikit-learn's would have to run on one thread, since its OpenMP threads do not survive a fork.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from shallowfast import _core
from shallowfast._support.progress import progress

_PASSES, _BATCH = 3, 4096
_SPHERICAL_PASSES = 8
# A centroid with less than this share of the busiest one's patches starts again on a patch.
_STARVED = 0.01
_PATCHES_A_REVIEW = 10  # for each centroid


def _sums(rows: np.ndarray, owners: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    starts = np.arange(len(rows) + 1)
    return sparse.csc_array((weights, owners, starts), (count, len(rows))) @ rows


def centroids(
    patches: np.ndarray, count: int, rng: np.random.Generator, threads: int, verbose: bool
) -> np.ndarray:
    """Run mini-batch k-means (Sculley 2010): a centroid is the mean of all that it was given."""
    # Centroids that start on patches tend to stay on them, alone. Small random ones do not.
    atoms = rng.normal(0, 0.1, (count, patches.shape[1])).astype(np.float32)
    totals, unreviewed = np.zeros(count), 0
    batches = np.array_split(patches, max(1, len(patches) // max(_BATCH, count))) * _PASSES
    with progress("Clustering", len(batches), verbose) as advance:
        for batch in batches:
            unreviewed += len(batch)
            is_review = not totals.all() or unreviewed >= _PATCHES_A_REVIEW * count
            owners, _ = _core.assign_rows(
                batch, -2 * atoms, np.vecdot(atoms, atoms), False, threads
            )
            given = np.bincount(owners, minlength=count)
            totals += given
            pull = _sums(batch, owners, np.ones(len(batch), np.float32), count)
            pull -= given[:, None].astype(np.float32) * atoms
            atoms += pull / np.maximum(totals, 1)[:, None].astype(np.float32)
            if is_review:
                _restart_starved(atoms, totals, batch, rng)
                unreviewed = 0
            advance(1)
    return atoms


def _restart_starved(
    atoms: np.ndarray, totals: np.ndarray, batch: np.ndarray, rng: np.random.Generator
) -> None:
    order = np.argsort(totals, kind="stable")
    count = min(int(np.sum(totals < _STARVED * totals.max())), len(batch) // 2)
    atoms[order[:count]] = batch[rng.choice(len(batch), count, replace=False)]
    totals[order[:count]] = totals[order[count]]


def lines(patches: np.ndarray, count: int, rng: np.random.Generator, threads: int) -> np.ndarray:
    """Run gain-shape k-means: each atom takes a power iteration on the patches that are its own."""
    atoms = normalize(rng.standard_normal((count, patches.shape[1]), np.float32))
    for _ in range(_SPHERICAL_PASSES):
        owners, gains = _core.assign_rows(patches, atoms, np.zeros(count), True, threads)
        atoms += _sums(patches, owners, gains, count)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return atoms
