"""Lloyd's, mini-batch and spherical k-means, on the kernel that assigns rows to atoms.

scikit-learn's would have to run on one thread, since its OpenMP threads do not survive a fork.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from shallowfast import _core
from shallowfast._support.progress import progress

_PASSES, _BATCH = 3, 4096
_SPHERICAL_PASSES, _MAX_LLOYD_STEPS = 8, 30
# A centroid with less than this share of the busiest one's patches starts again on a patch.
_MIN_SHARE = 0.01
_PATCHES_PER_CENTROID = 10  # between two checks for starved centroids


def _sums(rows: np.ndarray, owners: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    starts = np.arange(len(rows) + 1)
    return sparse.csc_array((weights, owners, starts), (count, len(rows))) @ rows


def nearest_centroids(rows: np.ndarray, centroids: np.ndarray, threads: int = 1) -> np.ndarray:
    """Return the index of the centroid nearest to each float32 row."""
    squares = np.vecdot(centroids, centroids)
    return _core.assign_rows(rows, -2 * centroids, squares, False, threads)[0]


def lloyd_kmeans(
    rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the centroids of a few thousand distinct float32 rows of about unit variance."""
    from sklearn.cluster import kmeans_plusplus  # slow to import, and seldom needed

    weights, seed = weights.astype(np.float32), int(rng.integers(2**31))
    atoms = kmeans_plusplus(rows, count, sample_weight=weights, random_state=seed)[0]
    for _ in range(_MAX_LLOYD_STEPS):
        owners, before = nearest_centroids(rows, atoms), atoms.copy()
        totals = np.bincount(owners, weights, count)[:, None]
        np.divide(_sums(rows, owners, weights, count), totals, out=atoms, where=totals > 0)
        if np.square(atoms - before).sum() <= 1e-3:
            break
    return atoms


def minibatch_kmeans(
    patches: np.ndarray, count: int, rng: np.random.Generator, threads: int, verbose: bool
) -> np.ndarray:
    """Run mini-batch k-means (Sculley 2010): each centroid is the mean of its patches so far."""
    # Centroids that start on patches tend to stay on them, alone. Small random ones do not.
    atoms = rng.normal(0, 0.1, (count, patches.shape[1])).astype(np.float32)
    totals, unchecked = np.zeros(count), 0
    batches = np.array_split(patches, max(1, len(patches) // max(_BATCH, count))) * _PASSES
    with progress("Clustering", len(batches), verbose) as advance:
        for batch in batches:
            unchecked += len(batch)
            is_due = not totals.all() or unchecked >= _PATCHES_PER_CENTROID * count
            owners = nearest_centroids(batch, atoms, threads)
            given = np.bincount(owners, minlength=count)
            totals += given
            pull = _sums(batch, owners, np.ones(len(batch), np.float32), count)
            pull -= given[:, None].astype(np.float32) * atoms
            atoms += pull / np.maximum(totals, 1)[:, None].astype(np.float32)
            if is_due:
                _restart_starved(atoms, totals, batch, rng)
                unchecked = 0
            advance(1)
    return atoms


def _restart_starved(
    atoms: np.ndarray, totals: np.ndarray, batch: np.ndarray, rng: np.random.Generator
) -> None:
    order = np.argsort(totals, kind="stable")
    count = min(int(np.sum(totals < _MIN_SHARE * totals.max())), len(batch) // 2)
    atoms[order[:count]] = batch[rng.choice(len(batch), count, replace=False)]
    totals[order[:count]] = totals[order[count]]


def spherical_kmeans(
    patches: np.ndarray, count: int, rng: np.random.Generator, threads: int
) -> np.ndarray:
    """Run gain-shape k-means: in each pass, an atom takes one power iteration on its patches."""
    atoms = normalize(rng.standard_normal((count, patches.shape[1]), np.float32))
    for _ in range(_SPHERICAL_PASSES):
        owners, gains = _core.assign_rows(patches, atoms, np.zeros(count), True, threads)
        atoms += _sums(patches, owners, gains, count)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return atoms
