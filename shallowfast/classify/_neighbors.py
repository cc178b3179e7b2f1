"""Identification: each probe takes the label of the nearest image of the gallery."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from shallowfast._base.decision import ScoringClassifier, scores_from_distances
from shallowfast._base.estimator import Estimator, all_or_nothing, require_fitted
from shallowfast._base.sources import (
    apply_in_batches,
    check_samples,
    count_samples,
    fit_network,
    make_source,
)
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
from shallowfast._support.types import ImagesLike, SamplesLike


class NearestNeighborClassifier(ScoringClassifier, Estimator):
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

    net_: BaseEstimator | None
    labels_: np.ndarray
    gallery_: StoredMatrix
    gallery_sizes_: np.ndarray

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
        self.classes_, self.labels_ = check_labels(y, count_samples(X), type(self).__name__)
        self.net_ = fit_network(self.net, X, self.classes_[self.labels_], X_unlabeled, self)
        source = make_source(self.net_, X, self.n_jobs)
        gallery = prepare(source.matrix(None, self.verbose), self.metric)
        is_full = gallery.n_bytes > 3 * gallery.n_rows * gallery.n_columns
        if self.metric == "cosine" and is_full and sparse.issparse(gallery.values):
            # Dense rows multiply faster, and are hardly larger.
            gallery = StoredMatrix(gallery.values.toarray(), gallery.threads)
        elif self.net is None:
            gallery = gallery.copy()
        self.gallery_sizes_ = sizes(gallery, self.metric)
        require_contrast(gallery, self.metric)
        self.gallery_ = gallery
        return self

    def _nearest_of_each_class(self, matrix: Matrix) -> np.ndarray:
        probes = prepare(matrix, self.metric)
        return class_distances(
            self.gallery_, self.gallery_sizes_, self.labels_, probes, self.metric
        )

    @blockwise
    def class_distances(self, X: SamplesLike) -> np.ndarray:
        """Return ``(n, n_classes)``: the distance to each class's nearest image."""
        require_fitted(self, "gallery_")
        source = make_source(self.net_, check_samples(self, X, reset=False), self.n_jobs)
        return apply_in_batches(self._nearest_of_each_class, source, self.verbose)

    def _scores(self, X: SamplesLike) -> np.ndarray:
        return scores_from_distances(self.class_distances(X))

    def _parts(self) -> list[BaseEstimator]:
        return [] if self.net is None else [getattr(self, "net_", self.net)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.input_tags.positive_only = self.net is None and self.metric == "chi2"
        return tags
