"""What every network shares: checking its images, and handing its features to a linear model."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._data.dask_arrays import blockwise, is_dask
from shallowfast._data.images import Images, check_images
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._support.runtime import serial_blas, thread_count


def forget_fit(estimator: BaseEstimator) -> None:
    """Drop what an earlier fit learned, so that a fit that fails leaves no mixture of the two."""
    for learned in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, learned)


def read_images(estimator: Any, X: Any, reset: bool) -> Images:
    """Check ``X`` against an estimator's ``image_shape`` and, if it is flat, its width at fit."""
    if isinstance(X, Images):
        return X
    if estimator.image_shape is not None and _is_flat(X):
        X = validate_data(
            estimator, X, reset=reset, skip_check_array=is_dask(X), ensure_all_finite=False
        )
    images = check_images(X, estimator.image_shape)
    shape = images.groups[0].pixels.shape[1:]
    if estimator.image_shape is None and _looks_channels_first(*shape):
        raise ValueError(
            f"Images of shape {shape} look channels-first, and must be (height, width, "
            f"channels). Pass X.transpose(0, 2, 3, 1) or, if they really have {shape[2]} "
            f"channels, set image_shape={shape}."
        )
    return images


class ImageNetwork(TransformerMixin, Estimator, ABC):
    """A transformer of images. Subclasses write `_fit` and `_transform`."""

    image_shape: tuple[int, ...] | None
    n_jobs: int | None
    _takes_dask = True

    @abstractmethod
    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None: ...

    @abstractmethod
    def _transform(self, images: Images) -> Any: ...

    @property
    def _least_auto_cost(self) -> float:
        """The lower limit of the classifier's rule for C, on this network's features."""
        return 1.0

    def _takes_any_size(self) -> bool:
        """Whether the parameters say that images may differ in size from those at fit."""
        return False

    def _matrix(self, images: Images, verbose: bool = False) -> Matrix:
        """Return the features in the form that a linear model multiplies by fastest."""
        return StoredMatrix(self._transform(images), thread_count(self.n_jobs))

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None) -> "ImageNetwork":
        """Learn the filters.

        Parameters
        ----------
        X : array of shape (n, H, W) or (n, H, W, channels), or a list of images
        y : array of shape (n,)
            Labels, for the networks that use them.
        X_unlabeled : images, optional
            Further images to learn from, for the networks that need no labels.
        """
        forget_fit(self)
        images = read_images(self, self._as_samples(X), reset=True)
        unlabeled = None
        if X_unlabeled is not None and len(X_unlabeled):
            unlabeled = check_images(self._as_samples(X_unlabeled), self.image_shape)
            if unlabeled.channels != images.channels:
                raise ValueError(
                    f"X_unlabeled has {unlabeled.channels} channel(s), but X has "
                    f"{images.channels}. Convert all images to one colour mode."
                )
            unlabeled.require_finite()
        images.require_finite()
        with serial_blas():
            self._fit(images, y, unlabeled)
        self._remember(images)
        return self

    def _remember(self, images: Images) -> None:
        self.image_size_ = next(iter(images.sizes)) if len(images.sizes) == 1 else None
        self.n_channels_ = images.channels

    @blockwise
    def transform(self, X: Any) -> Any:
        """Return float32 features, one row an image."""
        return self._transform(self._check_images(X))

    def _as_samples(self, X: Any) -> Any:
        """Return the input with one sample a row, if the network also takes it in another form."""
        return X

    def _check_images(self, X: Any) -> Images:
        """Check that the network is fitted, and that the images are like those that it saw."""
        require_fitted(self, "n_channels_")
        images = read_images(self, self._as_samples(X), reset=False)
        if images.channels != self.n_channels_:
            raise ValueError(
                f"The images have {images.channels} channel(s), but {type(self).__name__} was "
                f"fitted on {self.n_channels_}. Convert them; for one image, pass X[None]."
            )
        fitted = self.image_size_
        if fitted is not None and images.sizes != {fitted} and not self._takes_any_size():
            height, width = min(images.sizes - {fitted})
            raise ValueError(
                f"An image is {height}×{width} pixels, but {type(self).__name__} was fitted on "
                f"the size {fitted[0]}×{fitted[1]}. Resize it, or fit with grid= or pyramid=, "
                "which take any size."
            )
        return images

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_channels_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _looks_channels_first(height: int, width: int, channels: int) -> bool:
    return channels > max(height, 4) and (height <= 4 or width == channels)


def _is_flat(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and np.ndim(X[0]) == 1
    return len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) == 2
