"""PCA of features too wide to be made dense, through the Gram matrix of a sample."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from shallowfast._base.estimator import Estimator, all_or_nothing, require_fitted
from shallowfast._base.sources import check_samples, features_of, fit_networks
from shallowfast._data.dask_arrays import blockwise
from shallowfast._linalg.distances import MIN_SQUARE, OUT_OF_RANGE
from shallowfast._linalg.eigen import significant_eigen, signs
from shallowfast._linalg.matrices import (
    CodeMatrix,
    CompiledMatrix,
    StoredMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._linalg.pca import center_gram, pca, project
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_integer
from shallowfast._support.memory import available_memory, require_memory
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ImagesLike, SamplesLike, Seed
from shallowfast.models import DualWeights, PanelWeights, Projection, Weights

# The most that the components, or a network's sparse features, may take.
_MAX_BYTES = 1.5e9


class WhitenedPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Project features on their principal components, each scaled to unit variance.

    The result is that of scikit-learn's ``PCA(whiten=True)`` on at most ``max_samples`` samples,
    up to each component's sign. Sparse features are made dense only a block at a time.

    Parameters
    ----------
    n_components : int, optional
        The default is the rank of the sample.
    net : network, optional
        With one, ``X`` is images, and only the sample's codes are kept. It is cloned and fitted on
        all of ``X``, unless wrapped in ``FrozenEstimator``. Without, ``X`` is the features.
    max_samples : int, default=4000
        The components are those of a random sample of this size.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    net_ : network or None
    explained_variance_ : array of shape (n_components,)
    """

    model_: Projection
    net_: BaseEstimator | None
    explained_variance_: np.ndarray

    def __init__(
        self,
        n_components: int | None = None,
        net: BaseEstimator | None = None,
        *,
        max_samples: int = 4000,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.net = net
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self, X: SamplesLike, y: ArrayLike | None = None, X_unlabeled: ImagesLike | None = None
    ) -> Self:
        """Fit the network, which alone sees ``y`` and ``X_unlabeled``, then the components."""
        max_samples = check_integer("max_samples", self.max_samples, 2)
        wanted = (
            None if self.n_components is None else check_integer("n_components", self.n_components)
        )
        X = check_samples(self, X, reset=True)
        (self.net_,) = fit_networks(self, [self.net], X, y, X_unlabeled)
        features = features_of(self.net_, vars(self).get("n_features_in_"))
        samples, threads = features.read(X), thread_count(self.n_jobs)
        size = min(len(samples), max_samples)
        if size <= (wanted or 1):
            raise ValueError(
                f"{size} sample(s) have a rank of at most {size - 1}, which is too few for "
                f"n_components={wanted}. Use fewer components or more samples (see max_samples)."
            )
        few = features.probe(samples, threads)
        require_memory(
            32 * size**2 + few.n_bytes * size / few.n_rows,
            f"A sample of {size:,}",
            "Lower max_samples.",
        )
        rows = np.sort(check_random_state(self.random_state).permutation(len(samples))[:size])
        budget = min(_MAX_BYTES, available_memory() / 4)
        sample = features.matrix(samples.take(rows), threads, self.verbose)
        if not isinstance(sample, CodeMatrix) or sample.stored_bytes() <= max(
            budget, 64 * sample.n_columns
        ):
            sample = sample.stored()
        assert isinstance(sample, CompiledMatrix)

        with serial_blas():
            if isinstance(sample, StoredMatrix) and not sparse.issparse(sample.values):
                weights, offset = self._fit_dense(sample.values, wanted, threads)
            else:
                weights, offset = self._fit_gram(sample, wanted, budget)
        self.model_ = Projection(features, weights, offset)
        return self

    def _fit_dense(
        self, rows: np.ndarray, count: int | None, threads: int
    ) -> tuple[Weights, np.ndarray]:
        with np.errstate(over="ignore"):
            _check_range(np.vecdot(rows, rows).sum())
        mean, axes, variances, scores = pca(rows, count, threads)
        _check_rank(len(axes), count)
        if scores is None:
            scores = project(rows, mean, axes, threads)
        self.explained_variance_ = variances * len(rows) / (len(rows) - 1)
        axes *= signs(scores.T) / np.sqrt(self.explained_variance_)[:, None]
        weights = PanelWeights.of(axes.T)
        return weights, weights.score(StoredMatrix(mean[None], 1))[0, : len(axes)].astype(float)

    def _fit_gram(
        self, sample: CompiledMatrix, count: int | None, budget: float
    ) -> tuple[Weights, np.ndarray]:
        gram = sample.gram(sample)
        _check_range(peak := gram.diagonal().max())
        means = center_gram(gram)
        errors = peak * np.finfo(np.float32).eps
        values, vectors = significant_eigen(gram, count, sample.threads, errors)
        _check_rank(len(values), count)
        # A component is the sum of the samples, each times its dual coefficient.
        duals = vectors * (signs(vectors.T).T * np.sqrt(len(gram) - 1) / values)
        self.explained_variance_ = values / (len(gram) - 1)
        return _linear_model(sample, duals, budget), means @ duals

    @blockwise
    def transform(self, X: SamplesLike) -> np.ndarray:
        """Return float32 ``(n, n_components)``."""
        require_fitted(self)
        samples = self.model_.read(check_samples(self, X, reset=False))
        return self.model_.transform(samples, thread_count(self.n_jobs), self.verbose)

    @property
    def n_components_(self) -> int:
        """The number of components that were kept."""
        return self.model_.n_outputs

    _n_features_out = n_components_

    def _parts(self) -> list[BaseEstimator]:
        return [] if self.net is None else [getattr(self, "net_", self.net)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _check_range(energy: float) -> None:
    if not (energy == 0 or MIN_SQUARE < energy < np.inf):
        raise ValueError(OUT_OF_RANGE)


def _check_rank(rank: int, count: int | None) -> None:
    if rank < (count or 1):
        raise ValueError(
            f"n_components={count} is more than the rank of the centred features, which is "
            f"{rank}. Use fewer components."
        )


def _linear_model(sample: CompiledMatrix, duals: np.ndarray, budget: float) -> Weights:
    """Keep the components themselves if they are not too many, and otherwise the sample."""
    panels, width = panel_shape(duals.shape[1])
    if 4 * panels * width * sample.n_columns > budget:
        return DualWeights.of(sample, duals)
    weights = aligned_zeros((panels, sample.n_columns, width))
    sample.add(np.arange(sample.n_rows), fill_panels(duals), weights)
    return PanelWeights(weights)
