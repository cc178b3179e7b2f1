"""The input of estimators that work on vectors: arrays, images to flatten, or sparse features."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from shallowfast._base.estimator import Estimator
from shallowfast._data.dask_arrays import fetch
from shallowfast._data.labels import check_labels
from shallowfast._linalg.rows import Rows, as_rows, validated, working_dtype


class VectorEstimator(Estimator):
    """Validates input into rows of float32, or of float64 where float32 would lose digits."""

    def _training_rows(self, X: Any) -> Rows:
        return self._rows(X, reset=True)

    def _labelled_rows(self, X: Any, y: Any) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Return the rows, the classes, and each row's index into the classes."""
        rows = self._training_rows(X)
        return rows, *check_labels(y, rows.shape[0], type(self).__name__)

    def _new_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._rows(X, reset=False)

    def _rows(self, X: Any, reset: bool) -> Rows:
        array = validated(self, flattened(X), reset)
        return as_rows("X", array, working_dtype(array))

    def _needs_one_size(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags


def flattened(X: Any) -> Any:
    X = fetch(X)
    if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) > 1:
        if len({np.shape(image) for image in X}) > 1:
            raise ValueError("Images are flattened into vectors, so they must all be of one size.")
        X = np.asarray(X)
    if not sp.issparse(X) and getattr(X, "ndim", 0) > 2:
        return np.asarray(X).reshape(len(X), math.prod(X.shape[1:]))
    return X
