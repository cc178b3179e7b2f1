"""Verification: whether the two images of a pair show the same thing."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_array

from shallowfast._matrices import StoredMatrix
from shallowfast.matching._distances import combine, paired_overlaps, prepare, sizes


class Verification(NamedTuple):
    accuracies: np.ndarray  # one a fold, with the threshold that is best on the other folds
    threshold: float  # the best on all pairs: a distance below it means "the same"


def pair_distances(first: Any, second: Any, metric: str = "cosine") -> np.ndarray:
    """Return the distance from each row of ``first`` to the same row of ``second``.

    Both are dense or sparse features, and ``metric`` is ``"cosine"`` or ``"chi2"``.
    """
    first, second = (check_array(x, accept_sparse="csr", dtype=np.float32) for x in (first, second))
    if first.shape != second.shape:
        raise ValueError(f"The pairs' two sides have the shapes {first.shape} and {second.shape}.")
    a, b = (prepare(StoredMatrix(x, 1), metric) for x in (first, second))
    return combine(paired_overlaps(a, b, metric), sizes(a, metric), sizes(b, metric), metric)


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
    accuracies = [
        np.mean((distances[test] < _best_threshold(distances[train], same[train])) == same[test])
        for train, test in check_cv(cv, same, classifier=True).split(distances, same)
    ]
    return Verification(np.array(accuracies), _best_threshold(distances, same))


def _best_threshold(distances: np.ndarray, same: np.ndarray) -> float:
    values, groups = np.unique(distances, return_inverse=True)
    gains = np.cumsum([0, *np.bincount(groups, np.where(same, 1, -1))])
    thresholds = [-np.inf, *(values[:-1] + values[1:]) / 2, np.inf]
    return float(thresholds[np.argmax(gains)])
