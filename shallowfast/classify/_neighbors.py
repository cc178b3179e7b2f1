"""Identification: each probe takes the label of the nearest image of the gallery."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from shallowfast._base.decision import ModelClassifier, scores_from_distances
from shallowfast._base.estimator import all_or_nothing, require_fitted
from shallowfast._base.sources import RawSamples, check_samples, features_of, fit_networks
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.labels import check_labels
from shallowfast._linalg.distances import (
    METRICS,
    Metric,
    class_distances,
    prepare,
    require_contrast,
    sizes,
)
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._support.checks import check_choice
from shallowfast._support.expect import FLOATS, expect, expect_array, expect_indices
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ImagesLike, SamplesLike
from shallowfast.models import Classifier, Features, ImageFeatures


class Gallery(Classifier):
    """The features and the labels of the training samples."""

    features: Features
    rows: Any  # a float32 array or CSR matrix
    sizes: np.ndarray  # of the rows, as the metric measures them
    labels: np.ndarray
    metric: Metric

    def validate(self) -> None:
        shape = None, self.features.n_outputs
        count, _ = expect_array("rows", self.rows, np.float32, *shape, or_sparse=True)
        if self.metric == "chi2":
            is_positive = sparse.issparse(self.rows) and self.rows.data.min(initial=1) > 0
            expect(is_positive, "a chi-square gallery must be sparse and positive")
        expect_indices("labels", self.labels, count, len(self.classes))
        expect_array("sizes", self.sizes, FLOATS, count)

    @functools.cached_property
    def _matrix(self) -> StoredMatrix:
        return StoredMatrix(self.rows, 1)

    def distances(self, X: Any, threads: int, verbose: bool) -> np.ndarray:
        def nearest_of_each_class(matrix: Matrix) -> np.ndarray:
            probes = prepare(matrix, self.metric)
            return class_distances(self._matrix, self.sizes, self.labels, probes, self.metric)

        return self.features.apply(nearest_of_each_class, self.features.read(X), threads, verbose)

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        return scores_from_distances(self.distances(X, threads, verbose))


class NearestNeighborClassifier(ModelClassifier):
    """The nearest neighbour by cosine or chi-square distance, on dense or sparse features.

    Parameters
    ----------
    net : network or transformer, optional
        With one, ``X`` is images. It is cloned and fitted, unless wrapped in ``FrozenEstimator``.
    metric : {"cosine", "chi2"}, default="cosine"
        One minus the cosine, or Σ (a − b)² / (a + b).
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    net_ : network or None
    classes_ : array of shape (n_classes,)
    """

    model_: Gallery
    net_: BaseEstimator | None

    def __init__(
        self,
        net: BaseEstimator | None = None,
        metric: Metric = "cosine",
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.net = net
        self.metric = metric
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: SamplesLike, y: ArrayLike, X_unlabeled: ImagesLike | None = None) -> Self:
        """Fit the network, and keep the features of ``X`` as the gallery."""
        check_choice("metric", self.metric, METRICS)
        X = check_samples(self, X, reset=True)
        classes, labels = check_labels(y, len(RawSamples(X)), type(self).__name__)
        (self.net_,) = fit_networks(self, [self.net], X, classes[labels], X_unlabeled)
        features = features_of(self.net_, vars(self).get("n_features_in_"))
        matrix = features.matrix(features.read(X), thread_count(self.n_jobs), self.verbose)
        gallery = prepare(matrix, self.metric)
        is_full = gallery.n_bytes > 3 * gallery.n_rows * gallery.n_columns
        if self.metric == "cosine" and is_full and sparse.issparse(gallery.values):
            # Dense rows multiply faster, and are hardly larger.
            gallery = StoredMatrix(gallery.values.toarray(), gallery.threads)
        elif not isinstance(features, ImageFeatures):  # The rows may be the caller's own array.
            gallery = StoredMatrix(gallery.values.copy(), gallery.threads)
        row_sizes = sizes(gallery, self.metric)
        require_contrast(gallery, self.metric)
        self.model_ = Gallery(classes, features, gallery.values, row_sizes, labels, self.metric)
        return self

    def _check_input(self, X: Any) -> Any:
        require_fitted(self)
        return check_samples(self, X, reset=False)

    @blockwise
    def class_distances(self, X: SamplesLike) -> np.ndarray:
        """Return ``(n, n_classes)``: the distance to each class's nearest image."""
        X = self._check_input(X)
        return self.model_.distances(X, thread_count(self.n_jobs), self.verbose)

    def _parts(self) -> list[BaseEstimator]:
        return [] if self.net is None else [getattr(self, "net_", self.net)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.input_tags.positive_only = self.net is None and self.metric == "chi2"
        return tags
