"""Exact nearest neighbours: among all points, within a class, or outside it.

Each search returns indices of shape (n_points, k), nearest first, with k cut to the most that any
point can have. A point with fewer has -1 in its last places.
"""

import numpy as np

from shallowfast._linalg._nearest import keep_nearest
from shallowfast._support.ranges import even_slices
from shallowfast._support.runtime import require_memory
from shallowfast._support.tasks import checkpoint, map_tasks

_TILE_ROWS, _TILE_COLUMNS = 256, 512  # the products of a tile stay in the L2 cache
_SMALL_CLASS = 32


def nearest(points: np.ndarray, k: int, threads: int) -> np.ndarray:
    own = np.arange(len(points))
    return _search(points, np.stack([own, own + 1], axis=1), min(k, len(points) - 1), threads)


def nearest_in_class(points: np.ndarray, labels: np.ndarray, k: int, threads: int) -> np.ndarray:
    sizes = np.bincount(labels)
    result = _no_neighbors(len(points), min(k, sizes.max() - 1))
    if sizes.max() <= _SMALL_CLASS:
        return _nearest_in_small_classes(points, labels, result)
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1]):
        found = nearest(points[members], k, threads)
        result[members, : found.shape[1]] = members[found]
    return result


def _nearest_in_small_classes(
    points: np.ndarray, labels: np.ndarray, result: np.ndarray
) -> np.ndarray:
    """Search all classes of one size at once, since a search's start would outweigh its work."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    for size in np.unique(sizes[sizes > 1]):
        members = order[sizes[labels[order]] == size].reshape(-1, size)
        own = points[members]
        distances = np.vecdot(own, own)[:, None] / 2 - own @ own.mT
        distances[:, range(size), range(size)] = np.inf
        found = np.argsort(distances, kind="stable")[..., : min(result.shape[1], size - 1)]
        result[members, : found.shape[2]] = np.take_along_axis(members[:, None], found, axis=2)
    return result


def nearest_outside_class(
    points: np.ndarray, labels: np.ndarray, k: int, threads: int
) -> np.ndarray:
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    ends = np.cumsum(sizes)
    barred = np.stack([ends - sizes, ends], axis=1)[labels[order]]
    found = _search(points[order], barred, min(k, len(points) - sizes.min()), threads)
    return np.where(found < 0, -1, order[found])[np.argsort(order)]


def squared_distances(points: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return the squared distance to each neighbour, and infinity where there is none."""
    result = np.empty(neighbors.shape)
    for place, column in enumerate(neighbors.T):
        offsets = points[column] - points
        result[:, place] = np.where(column < 0, np.inf, np.vecdot(offsets, offsets))
    return result


def _no_neighbors(count: int, k: int) -> np.ndarray:
    require_memory(100 * count * k, f"{k:,} neighbours of {count:,} samples", "Ask for fewer.")
    return np.full((count, k), -1, np.int64)


def _search(points: np.ndarray, barred: np.ndarray, k: int, threads: int) -> np.ndarray:
    neighbors = _no_neighbors(len(points), k)
    scores = np.full(neighbors.shape, -np.inf, points.dtype)
    half_energies, barred = np.vecdot(points, points) / 2, barred.astype(np.int64)

    def search(rows: slice) -> None:
        for columns in even_slices(len(points), _TILE_COLUMNS):
            checkpoint()
            tile = points[rows] @ points[columns].T, half_energies[columns], columns.start
            keep_nearest(*tile, barred[rows], scores[rows], neighbors[rows])

    map_tasks(search, even_slices(len(points), _TILE_ROWS) if k else [], threads)
    return neighbors
