"""The estimator that keeps a model's size and colour handling with it."""

import warnings
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from shallowfast._base import composition
from shallowfast._base.estimator import Estimator, all_or_nothing, require_fitted
from shallowfast._data.labels import check_labels, check_sample_weight
from shallowfast._data.stacking import stack
from shallowfast._data.validation import Validation
from shallowfast._support.checks import check_choice, check_number
from shallowfast._support.expect import expect
from shallowfast._support.ranges import split
from shallowfast._support.types import Pair, Size
from shallowfast.io import (
    Catalog,
    ImageFileError,
    Preparation,
    check_preparation,
    list_images,
    read_readable,
)
from shallowfast.pipeline import _training
from shallowfast.pipeline._routing import route
from shallowfast.pipeline._streaming import Job, Outcome, Scheduler, Source
from shallowfast.pipeline._training import TrainingSet, as_fitted


def _inner_has(method: str) -> Callable[["ImagePipeline"], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _flags_unknown(self: "ImagePipeline") -> bool:
    return hasattr(composition.decider(getattr(self, "estimator_", self.estimator)), "is_unknown")


class ImagePipeline(MetaEstimatorMixin, TransformerMixin, Estimator):
    """An estimator that reads files, and prepares every image as it did those at fit.

    ``X`` is anything that `load_images` takes or returns, a catalog from `list_images`, one image
    or many. Only training holds more than a batch of images at a time. If an image cannot be used,
    `ImageFileError` names it.

    Parameters
    ----------
    estimator : classifier or transformer of images
        Cloned and fitted.
    size : "auto", int, (height, width) or None, default="auto"
        An int shrinks images whose longer side exceeds it, and keeps their aspect ratio. A pair is
        an exact size. None never resizes. ``"auto"`` shrinks training images to 256 pixels per
        side, or as many as the estimator has a use for, and brings later images to their size.
        For a detector it is None.
    crop : bool, default=False
        Reach an exact size by cutting the edges off rather than by stretching. An int ``size``
        then stands for a square.
    color : {"auto", "gray", "rgb", None}, default="auto"
        ``"auto"`` is RGB if any training image has colour. None keeps the channels as they are.
    channel_order : {"rgb", "bgr"}, default="rgb"
        The order of colours in arrays; OpenCV's is "bgr". Files and Pillow images know their own.
    skip_bad : bool, default=False
        Train without the files that cannot be read or that the estimator refuses, and warn of them.
    n_jobs : int, optional
        Cores for decoding and for the estimator. The default is all that the process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    estimator_ : estimator
    size_ : int, (height, width) or None
    crop_ : bool
    color_ : {"gray", "rgb", None}
    white_ : {1, 255, 65535, None}
        The value that the white of 8-bit and 16-bit images is scaled to.
    preparation_ : dataclass
        Those four and the channel order. Its ``describe()`` puts them in words.
    classes_ : array of shape (n_classes,)
    """

    estimator_: BaseEstimator
    size_: int | Size | None
    crop_: bool
    color_: str | None
    white_: int | None
    coarse_jpeg_: bool  # true for a model of format 1, whose answers depend on it

    # Under metadata routing, groups are wanted by default: dropping them flatters an estimate.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: BaseEstimator,
        size: Pair | Literal["auto"] | None = "auto",
        crop: bool = False,
        color: str | None = "auto",
        *,
        channel_order: Literal["rgb", "bgr"] = "rgb",
        skip_bad: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.size = size
        self.crop = crop
        self.color = color
        self.channel_order = channel_order
        self.skip_bad = skip_bad
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_fitted(cls, estimator: BaseEstimator) -> "ImagePipeline":
        """Wrap an estimator that was fitted on arrays, with the size and channels that it saw."""
        check_is_fitted(estimator)
        if isinstance(estimator, ImagePipeline):
            return estimator
        seen = as_fitted(estimator)
        return cls(clone(estimator), seen.size, color=seen.color)._keep(estimator, seen)

    def read(
        self,
        X: Source,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        X_unlabeled: Source | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> TrainingSet:
        """Read what `fit` would, once, for both `fit` and `validate`."""
        catalog = list_images(X).labelled(y, groups)
        if y is not None or get_tags(self.estimator).target_tags.required:
            catalog.require_labels()
        # These checks are made again by fit, but the reading may be long.
        if is_classifier(self.estimator):
            check_labels(catalog.labels, len(catalog), "A classifier")
        given = {"X_unlabeled": X_unlabeled, "sample_weight": sample_weight}
        route(self.estimator, {name for name, value in given.items() if value is not None})
        unlabeled = None if X_unlabeled is None else list_images(X_unlabeled)
        return _training.read(self, catalog, unlabeled, sample_weight)

    @all_or_nothing
    def fit(
        self,
        X: Source | TrainingSet,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        X_unlabeled: Source | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Read all images, settle the "auto" values, and fit a clone of the estimator.

        ``y`` and ``groups`` default to those that ``X`` has. ``groups``, ``X_unlabeled`` and
        ``sample_weight`` go to each part of the estimator that takes them.
        """
        if not isinstance(X, TrainingSet):
            data = self.read(X, y, groups, X_unlabeled, sample_weight)
        elif all(x is None for x in (y, groups, X_unlabeled, sample_weight)):
            data = X
        else:
            raise ValueError("A TrainingSet is complete. Pass labels and the like to read.")
        estimator, preparation = _training.fit_estimator(self, data), data.preparation
        if data.failures and data is not X:
            warnings.warn(f"Skipped. {ImageFileError(data.failures)}", stacklevel=3)
        if isinstance(preparation.size, int) and composition.is_tied_to_its_size(estimator):
            preparation = replace(preparation, size=as_fitted(estimator).size)
        return self._keep(estimator, preparation)

    @available_if(lambda self: is_classifier(self.estimator))
    def validate(self, X: Source | TrainingSet, holdout: float = 0.2) -> Validation:
        """Fit a clone without a share of each class, and return how it does on that share.

        Images of one group stay on one side, as do copies and near copies.
        """
        if check_number("holdout", holdout) >= 1:
            raise ValueError(f"holdout must be a share below 1, not {holdout!r}.")
        return _training.validate(self, X if isinstance(X, TrainingSet) else self.read(X), holdout)

    def _check_state(self) -> None:
        check_is_fitted(self.estimator_)
        check_preparation(self.size_, self.crop_, self.color_, self.channel_order)
        expect(self.white_ in (None, 1, 255, 65535), "white_ is no known scale")

    def _keep(self, estimator: BaseEstimator, preparation: Preparation) -> Self:
        self.size_, self.crop_ = preparation.size, preparation.crop
        self.color_, self.white_ = preparation.color, preparation.white
        self.estimator_, self.coarse_jpeg_ = estimator, preparation.coarse_jpeg
        return self

    @property
    def preparation_(self) -> Preparation:
        require_fitted(self, "estimator_")
        order = check_choice("channel_order", self.channel_order, ("rgb", "bgr"))
        return Preparation(
            self.size_, self.crop_, self.color_, self.white_, order, self.coarse_jpeg_
        )

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _providers(self, method: str) -> list[BaseEstimator]:
        """Return the estimators whose results, side by side, are those of a method."""
        require_fitted(self, "estimator_")
        if method == "transform":
            found, lack = composition.feature_makers(self.estimator_), "network, so no features"
        elif method == "encode":
            found, lack = composition.hash_networks(self.estimator_), "hash network, so no codes"
        else:
            return [self.estimator_]
        if not found:
            raise ValueError(f"This {type(self.estimator_).__name__} has no {lack}.")
        return found

    def _job(self, method: str) -> Job:
        function = partial(composition.side_by_side, self._providers(method), method, None)
        return Job(self.preparation_, function, self.n_jobs, self.verbose)

    def _stream(
        self, method: str, catalog: Catalog, scheduler: Scheduler = None
    ) -> Generator[tuple[range, Outcome], None, None]:
        job, whole = self._job(method), range(len(catalog))
        if self.color_ == "rgb" and getattr(catalog.items, "shape", ())[::3] == (3, 1):
            raise ValueError(
                "An array of shape (3, H, W) may be one channels-first frame. Pass "
                "X.transpose(1, 2, 0), or list(X) for three grey images."
            )
        if method == "transform" or not composition.codes_jointly(self.estimator_):
            batches = split(whole, job.batch_size(catalog), even=False)
            title = "Transforming" if method == "transform" else "Predicting"
            yield from job.stream(catalog, batches, scheduler, title)
        elif scheduler is None:
            decoded = read_readable(catalog, job.preparation, self.n_jobs, self.verbose)
            yield whole, job.apply(decoded)
        else:
            raise ValueError(
                "A low-rank classifier codes its whole input jointly, so the work cannot be split "
                "over a cluster. Leave the scheduler out."
            )

    def _collect(self, method: str, X: Source) -> np.ndarray:
        require_fitted(self, "estimator_")
        catalog, parts = list_images(X), []
        with closing(self._stream(method, catalog)) as batches:
            for batch, outcome in batches:
                if outcome.errors:
                    raise catalog.error({batch[row]: x for row, x in outcome.errors.items()})
                parts.append(outcome.values)
        return stack(parts)

    @available_if(_inner_has("predict"))
    def predict(self, X: Source) -> np.ndarray:
        """Return the class of each image. `predict_files` also gives paths, and skips bad files."""
        return self._collect("predict", X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Source) -> np.ndarray:
        """Return the estimator's probabilities."""
        return self._collect("predict_proba", X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Source) -> np.ndarray:
        """Return the estimator's scores."""
        return self._collect("decision_function", X)

    @available_if(_inner_has("score_samples"))
    def score_samples(self, X: Source) -> np.ndarray:
        """Return a detector's scores, higher for normal images. `inspect_files` also locates."""
        return self._collect("score_samples", X)

    @available_if(_flags_unknown)
    def is_unknown(self, X: Source) -> np.ndarray:
        """Return True for each image that is like none in training."""
        return is_uniform(self.predict_proba(X))

    def transform(self, X: Source) -> np.ndarray | sparse.csr_matrix:
        """Return the estimator's features: for a classifier, those of its networks."""
        return self._collect("transform", X)

    def fit_transform(
        self, X: Source, y: ArrayLike | None = None, **fit_parameters: ArrayLike | None
    ) -> np.ndarray | sparse.csr_matrix:
        """Fit, and return the features of ``X``."""
        catalog = list_images(X)
        return self.fit(catalog, y, **fit_parameters).transform(catalog)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of `transform`'s columns. Images have no names for their inputs."""
        names = [x.get_feature_names_out() for x in self._providers("transform")]
        if len(names) == 1:
            return names[0]
        return np.concatenate([f"net{i}__" + own for i, own in enumerate(names)])

    @available_if(_inner_has("predict"))
    def score(
        self, X: Source, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy. Labels are compared as text, so the folder ``7`` is the class 7."""
        catalog = list_images(X).labelled(y)
        truth = as_text(catalog.require_labels())
        weights = check_sample_weight(sample_weight, len(catalog))
        return float(np.average(as_text(self.predict(catalog)) == truth, weights=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.classifier_tags = inner.estimator_type, inner.classifier_tags
        tags.transformer_tags.preserves_dtype = []
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def is_uniform(probabilities: np.ndarray) -> np.ndarray:
    """Mark the rows by which an estimator that has ``is_unknown`` flags an image."""
    return np.ptp(probabilities, axis=1) < 1e-13


def as_text(labels: np.ndarray) -> np.ndarray:
    """Return labels as a folder's name or a CSV file would spell them."""
    is_whole = labels.dtype.kind == "f" and not (labels % 1).any()
    return np.array(list(map(str, (labels.astype(np.int64) if is_whole else labels).tolist())), str)
