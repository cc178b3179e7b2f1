"""From scores to classes."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from shallowfast._data.dask_arrays import blockwise


def best_classes(scores: np.ndarray) -> np.ndarray:
    """Return the class of each row of scores. One column stands for two classes."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def scores_from_distances(distances: np.ndarray) -> np.ndarray:
    """Turn one distance a class into scores, under which the nearest class wins."""
    return distances[:, :1] - distances[:, 1:] if distances.shape[1] == 2 else -distances


class ScoringClassifier(ClassifierMixin):
    classes_: np.ndarray

    def _scores(self, X: Any) -> np.ndarray:
        """Return a column for each class or, for two classes, one that favours the second."""
        raise NotImplementedError

    @blockwise
    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores of shape ``(n, n_classes)``; for two classes ``(n,)``, for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @blockwise
    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each sample."""
        best = best_classes(self._scores(X))
        return self.classes_[best]
