"""Matching clusters across classes: each set takes one of each class, as similar as possible."""

import numpy as np
from scipy.spatial.distance import cdist

# Bounds the work of one level of the search: partial choices, times classes², times clusters².
_SEARCH_BUDGET = 2_000_000
_FIRST_WIDTH = 8


def match_centroids(centroids: np.ndarray) -> np.ndarray:
    """Return ``(sets, classes)`` cluster numbers, from centroids of ``(classes, clusters, d)``.

    Each set in turn takes, from every class, the unused centroids whose distances to one another
    have the smallest sum.
    """
    classes, clusters, _ = centroids.shape
    flat = centroids.reshape(classes * clusters, -1)
    distances = cdist(flat, flat).reshape(classes, clusters, classes, clusters)
    unused = np.tile(np.arange(clusters), (classes, 1))
    every, sets = np.arange(classes), []
    while unused.size:
        left = distances[every[:, None], unused][:, :, every[:, None], unused]
        choice = closest_choice(left)
        sets.append(unused[every, choice])
        unused = unused[np.arange(unused.shape[1]) != choice[:, None]].reshape(classes, -1)
    return np.array(sets)


def closest_choice(distances: np.ndarray) -> np.ndarray:
    """Pick one cluster per class, minimising the sum of ``distances[c1, cluster, c2, cluster]``.

    This is branch and bound, class by class. It is exact unless more partial choices survive than
    the budget allows; it then goes on with the most promising, as a beam search.
    """
    classes, clusters = distances.shape[:2]
    cost, choice = _search(distances, _FIRST_WIDTH, np.inf)
    width = _SEARCH_BUDGET // (classes * clusters) ** 2
    if width > _FIRST_WIDTH:
        choice = min((cost, choice), _search(distances, width, cost), key=lambda x: x[0])[1]
    return choice


def _search(distances: np.ndarray, width: int, best_cost: float) -> tuple[float, np.ndarray]:
    classes, clusters = distances.shape[:2]
    # Whatever else is chosen, a cluster lies at least this far from the later classes.
    nearest = distances.min(axis=3)
    later = np.arange(classes)[:, None, None] < np.arange(classes)
    at_least = (nearest * later).sum(axis=2)

    choices, costs = np.empty((1, 0), int), np.zeros(1)
    added = np.zeros((1, classes, clusters))  # what each open cluster would add to each choice
    for level in range(classes):
        costs = (costs[:, None] + added[:, 0]).ravel()
        added = added[:, None, 1:] + distances[level, :, level + 1 :]
        added = added.reshape(len(costs), classes - level - 1, clusters)
        bounds = costs + (added + at_least[level + 1 :]).min(axis=2).sum(axis=1)
        kept = np.argsort(bounds, kind="stable")[:width]
        kept = kept[bounds[kept] < best_cost]
        if not len(kept):
            return np.inf, np.zeros(classes, int)
        choices = np.column_stack([choices[kept // clusters], kept % clusters])
        costs, added = costs[kept], added[kept]
    return float(costs[0]), choices[0]
