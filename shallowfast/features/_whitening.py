"""PCA of features too wide to be made dense, through the Gram matrix of a sample."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state

from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._base.network import forget_fit
from shallowfast._base.sources import (
    apply_in_batches,
    check_samples,
    fit_network,
    make_source,
    probe,
)
from shallowfast._data.dask_arrays import blockwise
from shallowfast._linalg.distances import LEAST_SQUARE, OUT_OF_RANGE
from shallowfast._linalg.matrices import (
    CodeMatrix,
    CompiledMatrix,
    StoredMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._linalg.spectra import covariance, leading_eigen, project
from shallowfast._support.checks import check_integer
from shallowfast._support.runtime import available_memory, require_memory, serial_blas
from shallowfast.models import GramModel, WeightModel

# The most that the components, or a network's sparse features, may take.
_MOST_BYTES = 1.5e9


class WhitenedPCA(TransformerMixin, Estimator):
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
    n_components_ : int
    explained_variance_ : array of shape (n_components,)
    """

    model_: WeightModel | GramModel
    _takes_dask = True

    def __init__(
        self,
        n_components: int | None = None,
        net: Any = None,
        *,
        max_samples: int = 4000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.net = net
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, X_unlabeled: Any = None) -> "WhitenedPCA":
        """Fit the network, which alone sees ``y`` and ``X_unlabeled``, then the components."""
        forget_fit(self)
        most = check_integer("max_samples", self.max_samples, 2)
        wanted = (
            None if self.n_components is None else check_integer("n_components", self.n_components)
        )
        X = check_samples(self, X, reset=True)
        self.net_ = fit_network(self.net, X, y, X_unlabeled, self)
        source = make_source(self.net_, X, self.n_jobs)
        size = min(source.n_rows, most)
        if size <= (wanted or 1):
            raise ValueError(
                f"{size} sample(s) have a rank of at most {size - 1}, which is too few for "
                f"n_components={wanted}. Use fewer components or more samples (see max_samples)."
            )
        few = probe(source)
        require_memory(
            32 * size**2 + few.n_bytes * size / few.n_rows,
            f"A sample of {size:,}",
            "Lower max_samples.",
        )
        rows = np.sort(check_random_state(self.random_state).permutation(source.n_rows)[:size])
        budget = min(_MOST_BYTES, available_memory() / 4)
        sample = source.matrix(rows, self.verbose)
        if not isinstance(sample, CodeMatrix) or sample.stored_bytes() <= max(
            budget, 64 * sample.n_columns
        ):
            sample = sample.stored()
        assert isinstance(sample, CompiledMatrix)

        with serial_blas():
            if isinstance(sample, StoredMatrix) and not sparse.issparse(sample.values):
                with np.errstate(over="ignore", invalid="ignore"):
                    if sample.n_rows <= sample.n_columns:
                        values, mean = self._fit_wide(sample, wanted, budget)
                    else:
                        values, mean = self._fit_tall(sample, wanted)
                offset = self.model_.score(StoredMatrix(mean[None], 1))
                self.offset_ = offset[0, : len(values)].astype(float)
            else:
                gram = sample.gram(sample)
                means, sizes = gram.mean(axis=0), np.full(size, gram.diagonal().max())
                gram -= means
                gram -= (means - means.mean())[:, None]
                values, vectors = _spectrum(gram, sizes, wanted, sample.threads)
                duals = _duals(values, vectors)
                self.model_, self.offset_ = _linear_model(sample, duals, budget), means @ duals
        self.n_components_, self.explained_variance_ = len(values), values / (size - 1)
        return self

    def _fit_wide(
        self, sample: StoredMatrix, count: int | None, budget: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the map of dense features, and return the eigenvalues and the mean."""
        mean = sample.values.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = StoredMatrix(sample.values - mean, sample.threads)
        gram = centred.gram(centred)
        peak = gram.diagonal().max() + _left_by(mean, len(gram)).sum()
        values, vectors = _spectrum(gram, np.full(len(gram), peak), count, sample.threads)
        self.model_ = _linear_model(sample, _duals(values, vectors - vectors.mean(axis=0)), budget)
        return values, mean

    def _fit_tall(self, sample: StoredMatrix, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The same through the covariance, in which each feature keeps its own precision."""
        rows, threads = sample.values, sample.threads
        mean, scatter = covariance(rows, threads)
        mean, scatter = mean.astype(np.float32), scatter * len(rows)
        sizes = scatter.diagonal() + _left_by(mean, len(rows))
        values, vectors = _spectrum(scatter, sizes, count, threads)
        axes = (vectors * np.sqrt((len(rows) - 1) / values)).astype(np.float32)
        axes *= _signs(project(rows, mean, axes.T, threads))
        self.model_ = WeightModel.of(axes)
        return values, mean

    @blockwise
    def transform(self, X: Any) -> np.ndarray:
        """Return float32 ``(n, n_components)``."""
        require_fitted(self, "model_")
        source = make_source(self.net_, check_samples(self, X, reset=False), self.n_jobs)
        return apply_in_batches(
            lambda x: (self.model_.score(x)[:, : self.n_components_] - self.offset_).astype(
                np.float32
            ),
            source,
            self.verbose,
        )

    def _parts(self) -> list[BaseEstimator]:
        return [] if self.net is None else [getattr(self, "net_", self.net)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _left_by(mean: np.ndarray, n_rows: int) -> np.ndarray:
    """What the rounding of the mean leaves in a feature counts as an error of its products."""
    return 1e-7 * np.sqrt(n_rows) * np.square(mean, dtype=float)


def _spectrum(
    gram: np.ndarray, sizes: np.ndarray, count: int | None, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Entry (i, j) of the matrix is off by about a float32 rounding of √(sizes[i] sizes[j])."""
    if not np.isfinite(sizes).all() or 0 < sizes.max() < LEAST_SQUARE:
        raise ValueError(OUT_OF_RANGE)
    # A faint feature's component may lie below the noise of strong ones.
    for asked in dict.fromkeys([min(count or len(gram), len(gram)), len(gram)]):
        values, vectors = leading_eigen(gram, asked, threads)
        noise = 5e-7 * np.sqrt(len(gram)) * (sizes @ np.square(vectors)) + 1e-14 * values[0]
        kept = np.flatnonzero(values > noise)[:count]
        if len(kept) >= (count or 1):
            return values[kept], vectors[:, kept]
    raise ValueError(
        f"n_components={count} is more than the rank of the centred features, which is "
        f"{len(kept)}. Use fewer components."
    )


def _signs(scores: np.ndarray) -> np.ndarray:
    """Each component's largest score is positive."""
    return np.sign(scores[np.abs(scores).argmax(axis=0), range(scores.shape[1])])


def _duals(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return each sample's share of each component, from the centred Gram matrix's spectrum."""
    return vectors * (_signs(vectors) * np.sqrt(len(vectors) - 1) / values)


def _linear_model(
    sample: CompiledMatrix, duals: np.ndarray, budget: float
) -> WeightModel | GramModel:
    """Keep the components themselves if they are not too many, and otherwise the sample."""
    panels, width = panel_shape(duals.shape[1])
    if 4 * panels * width * sample.n_columns > budget:
        return GramModel(
            sample if isinstance(sample, CodeMatrix) else sample.stored().copy(), duals
        )
    weights = aligned_zeros((panels, sample.n_columns, width))
    sample.add(np.arange(sample.n_rows), fill_panels(duals), weights)
    return WeightModel(weights)
