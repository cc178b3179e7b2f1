"""Verification: whether the two images of a pair show the same thing."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils import check_array

from shallowfast import _core
from shallowfast._linalg.distances import METRICS, NEGATIVE_VALUES, OUT_OF_RANGE
from shallowfast._linalg.matrices import StoredMatrix
from shallowfast._linalg.rows import is_plain
from shallowfast._support.checks import check_choice
from shallowfast._support.runtime import thread_count


class Verification(NamedTuple):
    accuracies: np.ndarray  # one a fold, with the threshold that is best on the other folds
    threshold: float  # the best on all pairs: a distance below it means "the same"


def pair_distances(
    first: Any, second: Any, metric: str = "cosine", *, n_jobs: int | None = None
) -> np.ndarray:
    """Return the distance from each row of ``first`` to the same row of ``second``.

    Both are dense or sparse features, and ``metric`` is ``"cosine"`` or ``"chi2"``.
    """
    check_choice("metric", metric, METRICS)
    sides = [x if is_plain(x) else _checked(x) for x in (first, second)]
    if sides[0].shape != sides[1].shape:
        raise ValueError(
            f"The pairs' two sides have the shapes {sides[0].shape} and {sides[1].shape}."
        )
    if sparse.issparse(sides[0]) != sparse.issparse(sides[1]):
        sides = [sparse.csr_array(x) for x in sides]
    threads = thread_count(n_jobs)
    with np.errstate(over="ignore"):
        a, b = (StoredMatrix(x, threads) for x in sides)
    distances = _core.pair_distances(a.features, b.features, metric == "chi2", threads)
    if not np.isfinite(distances).all():  # The values are looked at only to name the cause.
        is_negative = min(_checked(x).min() for x in sides) < 0 and metric == "chi2"
        raise ValueError(NEGATIVE_VALUES if is_negative else OUT_OF_RANGE)
    return distances


def _checked(features: Any) -> Any:
    return check_array(features, accept_sparse="csr", dtype=np.float32)


def verify_pairs(distances: Any, same: Any, cv: Any = 10) -> Verification:
    """Cross-validate a threshold on the distances of pairs.

    Parameters
    ----------
    distances : array of shape (n_pairs,)
    same : boolean array of shape (n_pairs,)
    cv : int or scikit-learn splitter, default=10
        A number gives stratified, unshuffled folds: LFW's own, if its pairs are in their order.
    """
    distances, same = check_array(distances, ensure_2d=False), np.asarray(same)
    if distances.ndim != 1 or same.shape != distances.shape or set(same.tolist()) != {False, True}:
        raise ValueError("same must hold True or False for each distance, and some of both.")
    same = same.astype(bool)
    values, ranks = np.unique(distances, return_inverse=True)
    signs = np.where(same, 1.0, -1.0)

    def best_threshold(pairs: Any) -> float:
        own = ranks[pairs]
        seen = np.flatnonzero(np.bincount(own))
        gains = np.cumsum(np.bincount(own, signs[pairs])[seen])
        if gains[best := gains.argmax()] <= 0:
            return -np.inf
        return float(values[seen[best : best + 2]].mean()) if best + 1 < len(seen) else np.inf

    accuracies = [
        np.mean((distances[test] < best_threshold(train)) == same[test])
        for train, test in check_cv(cv, same, classifier=True).split(distances, same)
    ]
    return Verification(np.array(accuracies), best_threshold(slice(None)))
