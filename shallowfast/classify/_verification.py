"""Verification: whether the two images of a pair show the same thing."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils import check_array

from shallowfast import _core
from shallowfast._linalg.distances import METRICS, NEGATIVE_VALUES, Metric
from shallowfast._linalg.matrices import StoredMatrix
from shallowfast._linalg.rows import as_rows, is_plain, peaks, scale_rows
from shallowfast._support.checks import check_choice
from shallowfast._support.errors import ImageError
from shallowfast._support.threads import thread_count
from shallowfast._support.types import MatrixLike


class Verification(NamedTuple):
    accuracies: np.ndarray  # one per fold, with the threshold that is best on the other folds
    threshold: float  # the best on all pairs: a distance below it means "the same"


def pair_distances(
    first: MatrixLike, second: MatrixLike, metric: Metric = "cosine", *, n_jobs: int | None = None
) -> np.ndarray:
    """Return the distance from each row of ``first`` to the same row of ``second``.

    Both are dense or sparse features, and ``metric`` is ``"cosine"`` or ``"chi2"``.
    """
    check_choice("metric", metric, METRICS)
    sides: list[Any] = [
        x if is_plain(x) else check_array(x, "csr", ensure_all_finite=False)
        for x in (first, second)
    ]
    if sides[0].shape != sides[1].shape:
        raise ValueError(
            f"The pairs' two sides have the shapes {sides[0].shape} and {sides[1].shape}."
        )
    if sparse.issparse(sides[0]) != sparse.issparse(sides[1]):
        sides = [sparse.csr_array(x) for x in sides]
    threads = thread_count(n_jobs)
    distances = np.full(sides[0].shape[0], np.nan)
    with suppress(ValueError):  # sparse values beyond float32 are refused as they are converted
        distances = _float32_distances(sides, metric, threads)
    # These are also what overflow and underflow give, so such pairs are redone at a scale near 1.
    is_doubtful = distances == 1 if metric == "cosine" else distances < 1e-12
    if len(pairs := np.flatnonzero(is_doubtful | ~np.isfinite(distances))):
        sides = [as_rows("X", x[pairs], np.float64) for x in sides]
        sizes = np.array([peaks(x) for x in sides])
        _refuse(pairs[~np.isfinite(sizes).all(axis=0)], "its pair contains NaN or infinity.")
        exponents = np.frexp(sizes if metric == "cosine" else [sizes.max(axis=0)] * 2)[1]
        sides = [scale_rows(x, -own, np.ldexp) for x, own in zip(sides, exponents, strict=True)]
        redone = _float32_distances(sides, metric, threads)
        _refuse(pairs[~np.isfinite(redone)], NEGATIVE_VALUES)
        distances[pairs] = redone if metric == "cosine" else np.ldexp(redone, exponents[0])
    return distances


def _refuse(pairs: np.ndarray, cause: str) -> None:
    if len(pairs):
        raise ImageError(dict.fromkeys(pairs.tolist(), cause))


def _float32_distances(sides: list[Any], metric: str, threads: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        a, b = (StoredMatrix(x, threads) for x in sides)
    return _core.pair_distances(a.features, b.features, metric == "chi2", threads)


def verify_pairs(
    distances: ArrayLike,
    same: ArrayLike,
    cv: int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] = 10,
) -> Verification:
    """Cross-validate a threshold on the distances of pairs.

    Parameters
    ----------
    distances : array of shape (n_pairs,)
    same : boolean array of shape (n_pairs,)
    cv : int or scikit-learn splitter, default=10
        A number gives stratified, unshuffled folds: LFW's own, if its pairs are in their order.
    """
    distances, same = np.asarray(check_array(distances, ensure_2d=False)), np.asarray(same)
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
