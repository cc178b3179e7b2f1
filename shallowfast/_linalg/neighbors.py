"""Exact nearest neighbours: among all points, within a class, or outside it.

Each search returns indices of shape (n_points, k), nearest first, with k limited to the largest
number that any point has. A point with fewer has -1 in its last places.
"""

import itertools

import numpy as np

from shallowfast._linalg._nearest import keep_nearest
from shallowfast._support.memory import require_memory
from shallowfast._support.ranges import even_slices, split
from shallowfast._support.tasks import checkpoint, map_tasks

_TILE_ROWS, _TILE_COLUMNS = 256, 512  # the products of a tile stay in the L2 cache
_SMALL_CLASS = 48


def nearest(points: np.ndarray, k: int, threads: int) -> np.ndarray:
    return nearest_in_class(points, np.zeros(len(points), int), k, threads)


def nearest_in_class(points: np.ndarray, labels: np.ndarray, k: int, threads: int) -> np.ndarray:
    return _search(points, labels, True, min(k, np.bincount(labels).max() - 1), threads)


def nearest_outside_class(
    points: np.ndarray, labels: np.ndarray, k: int, threads: int
) -> np.ndarray:
    return _search(points, labels, False, min(k, len(points) - np.bincount(labels).min()), threads)


def squared_distances(points: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return the squared distance to each neighbour, and infinity where there is none."""
    result = np.empty(neighbors.shape)
    for place, column in enumerate(neighbors.T):
        offsets = points[column] - points
        result[:, place] = np.where(column < 0, np.inf, np.vecdot(offsets, offsets))
    return result


def _search(
    points: np.ndarray, labels: np.ndarray, in_class: bool, k: int, threads: int
) -> np.ndarray:
    n = len(points)
    require_memory(100 * n * k, f"{k:,} neighbours of {n:,} samples", "Ask for fewer.")
    # Once the points are sorted by label, each class is a range of them.
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    points, labels = points[order], labels[order]
    ranges = np.stack([sizes.cumsum() - sizes, sizes.cumsum()], axis=1, dtype=np.int64)[labels]
    barred = np.arange(n, dtype=np.int64)[:, None] + [0, 1] if in_class else ranges
    neighbors, scores = np.full((n, k), -1, np.int64), np.full((n, k), -np.inf, points.dtype)
    half_energies = np.vecdot(points, points) / 2

    def search(rows: slice) -> None:
        first, end = (ranges[rows.start, 0], ranges[rows.stop - 1, 1]) if in_class else (0, n)
        for part in split(range(first, end), _TILE_COLUMNS):
            checkpoint()
            columns = slice(part.start, part.stop)
            products = points[rows] @ points[columns].T
            if in_class and labels[first] != labels[end - 1]:
                products[labels[rows, None] != labels[columns]] = -np.inf
            best = scores[rows], neighbors[rows]
            keep_nearest(products, half_energies[columns], part.start, barred[rows], *best)

    tiles = _class_tiles(ranges) if in_class else even_slices(n, _TILE_ROWS)
    is_small = in_class and sizes.max() < _SMALL_CLASS  # too little work per tile for threads
    map_tasks(search, tiles if k else [], 1 if is_small else threads)
    return np.where(neighbors < 0, -1, order[neighbors])[np.argsort(order)]


def _class_tiles(ranges: np.ndarray) -> list[slice]:
    """Cut sorted points into tiles. Small classes share short ones, and others have their own."""
    is_large = ranges[:, 1] - ranges[:, 0] >= _SMALL_CLASS
    cuts = np.unique(np.append(ranges[is_large], [0, len(ranges)]))
    return [
        slice(part.start, part.stop)
        for start, stop in itertools.pairwise(cuts)
        for part in split(range(start, stop), _TILE_ROWS if is_large[start] else _SMALL_CLASS)
    ]
