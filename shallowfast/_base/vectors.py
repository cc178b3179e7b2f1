"""The input of estimators that work on vectors: arrays, images to flatten, or sparse features."""

import math
from typing import Any

import numpy as np
from sklearn.utils import Tags

from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._data.dask_arrays import fetch
from shallowfast._data.labels import check_labels
from shallowfast._linalg.rows import Rows, as_rows, validated, working_dtype
from shallowfast._support.errors import ImageError


class VectorEstimator(Estimator):
    """Validates input into rows of float32, or of float64 where float32 would lose digits."""

    image_shape_: tuple[int, ...] | None = None  # of the training images, if X was not flat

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
        if reset and (shape := _image_shape(X)):
            self.image_shape_ = shape
        array = validated(self, flattened(X, self.image_shape_), reset)
        return as_rows("X", array, working_dtype(array))

    def _needs_one_size(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags


def flattened(X: Any, image_shape: tuple[int, ...] | None = None) -> Any:
    """Flatten images, which must all have the given shape, or else that of the first."""
    X = fetch(X)
    if image_shape and _trimmed(getattr(X, "shape", ())) == image_shape:  # one image
        X = np.asarray(X)[None]
    if (first := _image_shape(X)) is None:
        return X
    wanted, causes = image_shape or first, {}
    if not isinstance(X, list | tuple) and first == wanted:
        return np.asarray(X).reshape(len(X), math.prod(first))
    for index, image in enumerate(X):
        if getattr(image, "mode", None) in ("P", "PA"):
            causes[index] = "Its pixels are indices into a palette. Use image.convert('RGB')."
        elif _trimmed(np.shape(image)) != wanted:
            causes[index] = (
                f"Its shape is {np.shape(image)}. Images are flattened into vectors, so they must "
                f"all be of one size and layout, with the shape {wanted}."
            )
    if causes:
        raise ImageError(causes)
    return np.array([np.ravel(image) for image in X])


def has_shape(X: np.ndarray, image_shape: tuple[int, ...] | None) -> bool:
    """Whether ``X`` is a batch of images of that shape or, without one, of any samples."""
    return image_shape in (None, _image_shape(X)) or X.shape[1:] == (math.prod(image_shape or ()),)


def _image_shape(X: Any) -> tuple[int, ...] | None:
    """Return the shape of the first sample, if the samples are images rather than vectors."""
    is_list = isinstance(X, list | tuple) and len(X)
    shape = np.shape(X[0]) if is_list else getattr(X, "shape", ())[1:]
    return _trimmed(shape) if len(shape) > 1 else None


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A grey image is the same with and without an axis of channels."""
    return shape[:2] if shape[2:] == (1,) else shape
