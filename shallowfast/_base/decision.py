"""From scores to classes."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._base.network import check_columns
from shallowfast._data.dask_arrays import blockwise
from shallowfast._support.threads import thread_count
from shallowfast._support.types import SamplesLike
from shallowfast.models import Classifier, best_classes


def scores_from_distances(distances: np.ndarray) -> np.ndarray:
    """Turn one distance per class into scores, under which the nearest class wins."""
    return distances[:, :1] - distances[:, 1:] if distances.shape[1] == 2 else -distances


class ScoringClassifier(ClassifierMixin):
    """A classifier that predicts the class with the highest score."""

    classes_: np.ndarray

    def _scores(self, X: Any) -> np.ndarray:
        """Return a column for each class or, for two classes, one that favours the second."""
        raise NotImplementedError

    @blockwise
    def decision_function(self, X: SamplesLike) -> np.ndarray:
        """Return scores of shape ``(n, n_classes)``; for two classes ``(n,)``, for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @blockwise
    def predict(self, X: SamplesLike) -> np.ndarray:
        """Return the class of each sample."""
        best = best_classes(self._scores(X))
        return self.classes_[best]


class ModelClassifier(ScoringClassifier, Estimator):
    """The scikit-learn face of a fitted `Classifier`."""

    model_: Classifier
    n_jobs: int | None
    verbose: bool

    @property
    def classes_(self) -> np.ndarray:  # type: ignore[override]
        """The classes, sorted."""
        return self.model_.classes

    def _check_input(self, X: Any) -> Any:
        require_fitted(self)
        return check_columns(self, X)

    def _scores(self, X: Any) -> np.ndarray:
        X = self._check_input(X)
        return self.model_.scores(X, thread_count(self.n_jobs), self.verbose)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)
