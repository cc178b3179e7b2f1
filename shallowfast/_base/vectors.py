"""The input of estimators that work on vectors: arrays, images to flatten, or sparse features."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags

from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._data.dask_arrays import fetch
from shallowfast._data.labels import check_labels
from shallowfast._linalg.rows import Rows, as_rows, validated, working_dtype
from shallowfast._support.errors import ImageError


class VectorEstimator(Estimator):
    """Validates input into rows of float32, or of float64 where float32 would lose digits."""

    def _training_rows(self, X: Any) -> Rows:
        return self._rows(X, reset=True)

    def _labelled_rows(self, X: Any, y: Any) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Return the rows, the classes, and each row's index into the classes."""
        rows = self._training_rows(X)
        return rows, *check_labels(y, rows.shape[0], type(self).__name__)

    def _new_rows(self, X: Any) -> Rows:
        require_fitted(self, "n_features_in_")
        return self._rows(X, reset=False)

    def _rows(self, X: Any, reset: bool) -> Rows:
        array = validated(self, flattened(X, None if reset else self.n_features_in_), reset)
        return as_rows("X", array, working_dtype(array))

    def _needs_one_size(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags


def flattened(X: Any, n_features: int | None = None) -> Any:
    """Flatten images. Those of a list need ``n_features`` values, or else the first one's shape."""
    X = fetch(X)
    if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) > 1:
        images, causes = [np.asarray(image) for image in X], {}
        wanted = f"{n_features:,} values" if n_features else f"the shape {images[0].shape}"
        for index, image in enumerate(images):
            if getattr(X[index], "mode", None) in ("P", "PA"):
                causes[index] = "its pixels are indices into a palette. Use image.convert('RGB')."
            elif image.size != n_features if n_features else image.shape != images[0].shape:
                causes[index] = (
                    f"its shape is {image.shape}. Images are flattened into vectors, so they must "
                    f"all be of one size, with {wanted}."
                )
        if causes:
            raise ImageError(causes)
        return np.array([image.ravel() for image in images])
    if not sp.issparse(X) and getattr(X, "ndim", 0) > 2:
        return np.asarray(X).reshape(len(X), math.prod(X.shape[1:]))
    return X
