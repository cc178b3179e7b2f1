"""The estimator that keeps a model's size and colour handling with it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from shallowfast._base import composition
from shallowfast._base.estimator import require_fitted
from shallowfast._base.network import forget_fit
from shallowfast._base.sources import fit_clone
from shallowfast._data.labels import check_labels
from shallowfast._data.stacking import stack
from shallowfast._support.progress import progress
from shallowfast._support.ranges import split
from shallowfast.io import (
    CHANNELS,
    Catalog,
    ImageFileError,
    Pixels,
    Preparation,
    check_preparation,
    converted,
    count_sizes,
    for_estimator,
    list_images,
    read_all,
    read_readable,
    settle_pixels,
)
from shallowfast.pipeline._streaming import Job, Outcome, batch_size, stream


@dataclass(frozen=True)
class TrainingSet:
    """Prepared images, and how they were prepared."""

    images: Pixels
    labels: np.ndarray | None
    groups: np.ndarray | None
    unlabeled: Pixels | None
    paths: list[str]
    preparation: Preparation
    n_resized: int


@contextmanager
def _naming_the_image(data: TrainingSet) -> Iterator[None]:
    """Add a path to a network's complaint about one size among several."""
    try:
        yield
    except ValueError as error:
        if isinstance(data.images, list):
            for path, image in zip(data.paths, data.images, strict=True):
                if f" {image.shape[0]}×{image.shape[1]} pixels" in str(error):
                    raise ImageFileError({path: str(error)}) from None
        raise


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ImagePipeline(MetaEstimatorMixin, BaseEstimator):
    """An estimator that reads files, and prepares every image as it did those at fit.

    Wherever a method takes ``X``, that is anything that `load_images` takes or returns, an array
    of images, or a list of them. All methods but `fit` hold one batch of images at a time.

    Parameters
    ----------
    estimator : classifier or transformer of images
        Cloned and fitted.
    size : "auto", int, (height, width) or None, default="auto"
        An int shrinks images whose longer side exceeds it, and keeps their aspect ratio. A pair is
        an exact size. None never resizes. ``"auto"`` shrinks training images to at most 256 pixels
        a side, and brings later images to the size of those.
    crop : bool, default=False
        Reach an exact size by cutting the edges off rather than by stretching. An int ``size``
        then stands for a square.
    color : {"auto", "gray", "rgb", None}, default="auto"
        ``"auto"`` is RGB if any training image has colour. None keeps the channels as they are.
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
    classes_ : array of shape (n_classes,)
    """

    def __init__(
        self,
        estimator: Any,
        size: Any = "auto",
        crop: bool = False,
        color: str | None = "auto",
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.size = size
        self.crop = crop
        self.color = color
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_fitted(cls, estimator: Any) -> "ImagePipeline":
        """Wrap an estimator that was fitted on arrays, with the size and channels that it saw."""
        if isinstance(estimator, ImagePipeline):
            require_fitted(estimator, "estimator_")
            return estimator
        check_is_fitted(estimator)
        reader = next(composition.image_readers(estimator))
        size, channels = (getattr(reader, x, None) for x in ("image_size_", "n_channels_"))
        color = next((name for name, count in CHANNELS.items() if count == channels), None)
        preparation = Preparation(size and tuple(size), size is not None, color)
        pipeline = cls(clone(estimator), preparation.size, preparation.crop, color)
        return pipeline._keep(estimator, preparation)

    def fit(self, X: Any, y: Any = None, groups: Any = None, X_unlabeled: Any = None) -> Self:
        """Read all images, settle the "auto" values, and fit a clone of the estimator.

        Parameters
        ----------
        X : paths or images
        y, groups : array of shape (n,), optional
            The default is those that ``X`` has. ``groups`` goes to an estimator that takes it.
        X_unlabeled : paths or images, optional

        Raises
        ------
        ImageFileError
            Before any training, if a file cannot be read.
        """
        forget_fit(self)
        return self._fit_prepared(self._read_training_set(X, y, groups, X_unlabeled))

    def _read_training_set(self, X: Any, y: Any, groups: Any, X_unlabeled: Any) -> TrainingSet:
        asked = check_preparation(self.size, self.crop, self.color)
        if X_unlabeled is not None and not has_fit_parameter(self.estimator, "X_unlabeled"):
            raise ValueError(
                f"{type(self.estimator).__name__} cannot learn from unlabelled images. Leave them "
                "out."
            )
        catalogs = [list_images(X), *([] if X_unlabeled is None else [list_images(X_unlabeled)])]
        rows = catalogs[0].labelled(y, groups)
        labels = rows.complete_labels  # A transformer may hold a supervised network.
        if y is not None or get_tags(self.estimator).target_tags.required:
            labels = rows.require_labels()
        if is_classifier(self.estimator):
            check_labels(labels, len(rows), "A classifier")
        groups = rows.groups

        sets = [read_all(x, asked, self.n_jobs, self.verbose) for x in catalogs]
        if isinstance(self.size, str):
            asked = self._settle_size(asked, sets[0].images, sets[0].n_resized)
            for index, catalog in enumerate(catalogs):
                if not all(map(asked.keeps, count_sizes(sets[index].images))):
                    # From the files again: resampling twice would differ from what predict does.
                    sets[index] = read_all(catalog, asked, self.n_jobs, self.verbose)
        preparation = settle_pixels(asked, self.color, [x.images for x in sets])
        images, *unlabeled = (converted(x.images, preparation) for x in sets)
        return TrainingSet(
            images,
            labels,
            _complete_groups(groups),
            unlabeled[0] if unlabeled else None,
            rows.paths,
            preparation,
            sum(x.n_resized for x in sets),
        )

    def _settle_size(self, limit: Preparation, images: Pixels, n_shrunk: int) -> Preparation:
        sizes = count_sizes(images)
        if composition.needs_one_size(self.estimator) or (len(sizes) == 1 and not n_shrunk):
            by_area = sorted(sizes.elements(), key=lambda size: (size[0] * size[1], size))
            return replace(limit, size=by_area[len(by_area) // 2], crop=True)
        return limit if n_shrunk else replace(limit, size=max(map(max, sizes)))

    def _fit_prepared(self, data: TrainingSet) -> Self:
        extra: dict[str, Any] = {}
        if data.unlabeled is not None:
            extra["X_unlabeled"] = for_estimator(data.unlabeled)
        if data.groups is not None and has_fit_parameter(self.estimator, "groups"):
            extra["groups"] = data.groups
        with _naming_the_image(data):
            estimator = fit_clone(
                self.estimator, self, for_estimator(data.images), data.labels, **extra
            )
        preparation = data.preparation
        if isinstance(preparation.size, int) and composition.is_tied_to_its_size(estimator):
            preparation = replace(preparation, size=data.images[0].shape[:2], crop=True)
        return self._keep(estimator, preparation)

    def _keep(self, estimator: Any, preparation: Preparation) -> Self:
        self.size_, self.crop_ = preparation.size, preparation.crop
        self.color_, self.white_ = preparation.color, preparation.white
        self.estimator_ = estimator
        return self

    @property
    def _preparation(self) -> Preparation:
        require_fitted(self, "estimator_")
        return Preparation(self.size_, self.crop_, self.color_, self.white_)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _job(self, method: str) -> Job:
        """Return the job that calls a method: of the networks, for features and codes."""
        preparation, estimators = self._preparation, [self.estimator_]
        if method == "transform":
            estimators = composition.feature_makers(self.estimator_)
        elif method == "encode":
            estimators = composition.hash_networks(self.estimator_)
        if not estimators:
            lack = (
                "network, so no features" if method == "transform" else "hash network, so no codes"
            )
            raise ValueError(f"This {type(self.estimator_).__name__} has no {lack}.")
        return Job(preparation, partial(composition.side_by_side, estimators, method), self.n_jobs)

    def _stream(
        self, method: str, catalog: Catalog, scheduler: Any = None
    ) -> Generator[tuple[range, Outcome], None, None]:
        job, whole = self._job(method), range(len(catalog))
        if method != "transform" and composition.codes_jointly(self.estimator_):
            if scheduler is not None:
                raise ValueError(
                    "A low-rank classifier codes its whole input jointly, so the work cannot be "
                    "split over a cluster. Leave the scheduler out."
                )
            decoded = read_readable(catalog, job.preparation, self.n_jobs, self.verbose)
            images = for_estimator(decoded.images)
            values = job.function(self.n_jobs, images) if len(images) else None
            yield whole, Outcome(values, decoded.errors, decoded.n_resized)
            return
        batches = stream(
            job, catalog, split(whole, batch_size(catalog, job.preparation), even=False), scheduler
        )
        label = "Transforming" if method == "transform" else "Predicting"
        with closing(batches), progress(label, len(whole), self.verbose, "images") as advance:
            for batch, outcome in batches:
                advance(len(batch))
                yield batch, outcome

    def _collect(self, method: str, X: Any) -> Any:
        require_fitted(self, "estimator_")
        catalog, parts = list_images(X), []
        with closing(self._stream(method, catalog)) as batches:
            for batch, outcome in batches:
                if outcome.errors:
                    raise catalog[batch.start : batch.stop].error(outcome.errors)
                parts.append(outcome.values)
        return stack(parts)

    @available_if(_inner_has("predict"))
    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each image. `predict_files` also gives paths, and skips bad files."""
        return self._collect("predict", X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the estimator's probabilities."""
        return self._collect("predict_proba", X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the estimator's scores."""
        return self._collect("decision_function", X)

    def transform(self, X: Any) -> Any:
        """Return the estimator's features: for a classifier, those of its networks."""
        return self._collect("transform", X)

    def fit_transform(self, X: Any, y: Any = None, **fit_parameters: Any) -> Any:
        """Fit, and return the features of ``X``."""
        catalog = list_images(X)
        return self.fit(catalog, y, **fit_parameters).transform(catalog)

    @available_if(_inner_has("predict"))
    def score(self, X: Any, y: Any = None) -> float:
        """Return the accuracy. Labels are compared as text, so the folder ``7`` is the class 7."""
        catalog = list_images(X)
        labels = catalog.labelled(y).require_labels()
        return float(np.mean(label_text(self.predict(catalog)) == label_text(labels)))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.classifier_tags = inner.estimator_type, inner.classifier_tags
        tags.transformer_tags = inner.transformer_tags
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def label_text(labels: np.ndarray) -> np.ndarray:
    """Return labels as a folder's name or a CSV file would spell them."""
    is_whole = labels.dtype.kind == "f" and not (labels % 1).any()
    return (labels.astype(np.int64) if is_whole else labels).astype(str)


def _complete_groups(groups: np.ndarray | None) -> np.ndarray | None:
    """Give each image that has no group one of its own."""
    if groups is None or groups.dtype != object:
        return groups
    numbers: dict[Any, int] = {}
    keys = [object() if group is None else group for group in groups]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
