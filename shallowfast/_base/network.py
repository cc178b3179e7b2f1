"""The scikit-learn face of a network: checking its training images, and running its model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from shallowfast._base.estimator import Estimator, all_or_nothing, require_fitted
from shallowfast._data.dask_arrays import blockwise, is_dask
from shallowfast._data.images import Images, check_images, join_views, require_channels_last
from shallowfast._support.blas import serial_blas
from shallowfast._support.errors import ImageError
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ImagesLike, Size
from shallowfast.models import ImageFeatures, ImageInput, PixelScale

Output = TypeVar("Output")


def check_columns(estimator: Estimator, X: Any, reset: bool = False) -> Any:
    """Check the columns of flattened images against those at fit, or with ``reset`` note them."""
    if not (reset or "n_features_in_" in vars(estimator)) or isinstance(X, Images):
        return X
    if isinstance(X, list | tuple):
        is_flat = len(X) > 0 and np.ndim(X[0]) == 1
    else:
        is_flat = len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) == 2
    if not is_flat:
        return X
    return validate_data(
        estimator, X, reset=reset, skip_check_array=is_dask(X), ensure_all_finite=False
    )


def read_training_images(estimator: Estimator, X: Any, image_shape: Any) -> Images:
    """Check the images that an estimator is to be fitted on."""
    if image_shape is not None:
        return check_images(check_columns(estimator, X, reset=True), image_shape)
    if isinstance(X, Images):
        return X
    require_channels_last(images := check_images(X))
    return images


class ImageNetwork(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC, Generic[Output]
):
    """A transformer of images. A subclass writes `_fit`, which returns the fitted model."""

    model_: ImageFeatures
    image_shape: Sequence[int] | None
    n_jobs: int | None
    verbose: bool

    @abstractmethod
    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> ImageFeatures: ...

    @all_or_nothing
    def fit(
        self, X: ImagesLike, y: ArrayLike | None = None, X_unlabeled: ImagesLike | None = None
    ) -> Self:
        """Learn the filters.

        Parameters
        ----------
        X : array of shape (n, H, W) or (n, H, W, channels), or a list of images
        y : array of shape (n,)
            Labels, for the networks that use them.
        X_unlabeled : images, optional
            Further images to learn from, for the networks that need no labels. An `ImageError`
            counts them after those of ``X``.
        """
        if self._takes_two_views():
            X, X_unlabeled = join_views(X), join_views(X_unlabeled)
        images, unlabeled = read_training_images(self, X, self.image_shape), None
        images.require_finite()
        if X_unlabeled is not None and len(X_unlabeled):  # type: ignore[arg-type]
            try:
                unlabeled = check_images(X_unlabeled, self.image_shape, images.channels)
                unlabeled.require_finite()
            except ImageError as error:
                causes = {images.count + i: f"In X_unlabeled. {x}" for i, x in error.causes.items()}
                raise ImageError(causes) from None
        with serial_blas():
            self.model_ = self._fit(images, y, unlabeled)
        return self

    def _input_like(
        self, images: Images, takes_any_size: bool, scale: PixelScale | None = None
    ) -> ImageInput:
        return ImageInput(
            channels=images.channels,
            size=next(iter(images.sizes)) if len(images.sizes) == 1 else None,
            takes_any_size=takes_any_size,
            image_shape=None if self.image_shape is None else tuple(map(int, self.image_shape)),
            scale=scale,
            takes_two_views=self._takes_two_views(),
        )

    def _read(self, X: ImagesLike) -> Images:
        require_fitted(self)
        return self.model_.read(check_columns(self, X))

    @blockwise
    def transform(self, X: ImagesLike) -> Output:
        """Return float32 features, one row per image."""
        images = self._read(X)
        return self.model_.transform(images, thread_count(self.n_jobs), self.verbose)

    @property
    def n_channels_(self) -> int:
        """The channels of the training images."""
        return self.model_.input.channels

    @property
    def image_size_(self) -> Size | None:
        """The size of the training images, or None if they differed."""
        return self.model_.input.size

    @property
    def _n_features_out(self) -> int | None:
        return self.model_.n_outputs

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
