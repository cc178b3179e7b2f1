"""PCA of features too wide to be made dense, through the Gram matrix of a sample."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state

from shallowfast._checks import check_integer
from shallowfast._dask import blockwise
from shallowfast._linear import GramModel, WeightModel
from shallowfast._matrices import (
    CodeMatrix,
    CompiledMatrix,
    StoredMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._network import forget_fit, require_fitted
from shallowfast._runtime import available_memory, require_memory, serial_blas
from shallowfast._sources import apply_in_batches, check_samples, fit_network, make_source, probe
from shallowfast._spectra import covariance, leading_eigen, project
from shallowfast.matching._distances import TOO_LARGE

# The most that the components, or a network's sparse features, may take.
_MOST_BYTES = 1.5e9


class WhitenedPCA(TransformerMixin, BaseEstimator):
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
                self._fit_dense(sample, wanted, budget)
                return self
            gram = sample.gram(sample)
            means, peak = gram.mean(axis=0), gram.diagonal().max()
            gram -= means
            gram -= (means - means.mean())[:, None]
            values, vectors = _spectrum(gram, peak, wanted, sample.threads)
            self.offset_ = means @ self._keep(sample, values, vectors, budget)
        return self

    def _fit_dense(self, sample: StoredMatrix, count: int | None, budget: float) -> None:
        """Dense features are centred first, and take the smaller of their two Gram matrices."""
        rows, threads, is_wide = sample.values, sample.threads, sample.n_rows <= sample.n_columns
        with np.errstate(over="ignore", invalid="ignore"):
            if is_wide:
                mean = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
                centred = StoredMatrix(rows - mean, threads)
                gram = centred.gram(centred)
            else:
                mean, gram = covariance(rows, threads)
                mean, gram = mean.astype(np.float32), gram * len(rows)
        # What the rounding of the mean leaves counts as an error of the entries.
        left = 1e-7 * np.sqrt(len(rows)) * np.square(mean, dtype=float).sum()
        values, vectors = _spectrum(gram, gram.diagonal().max() + left, count, threads)
        if not is_wide:
            axes = (vectors / np.sqrt(values)).T.astype(np.float32)
            vectors = project(rows, mean, axes, threads).astype(np.float64)
        self._keep(sample, values, vectors - vectors.mean(axis=0), budget)
        self.offset_ = self.model_.score(StoredMatrix(mean[None], 1))[0, : len(values)].astype(
            float
        )

    def _keep(
        self, sample: CompiledMatrix, values: np.ndarray, vectors: np.ndarray, budget: float
    ) -> np.ndarray:
        """Keep the map for the centred Gram matrix's eigenvectors, and return its duals."""
        peaks = vectors[np.abs(vectors).argmax(axis=0), range(len(values))]
        duals = vectors * (np.sign(peaks) * np.sqrt(sample.n_rows - 1) / values)
        self.n_components_, self.explained_variance_ = len(values), values / (sample.n_rows - 1)
        self.model_ = _linear_model(sample, duals, budget)
        return duals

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _spectrum(
    gram: np.ndarray, peak: float, count: int | None, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry of the Gram matrix is off by about a float32 rounding of ``peak``."""
    if not np.isfinite(peak):
        raise ValueError(TOO_LARGE)
    values, vectors = leading_eigen(gram, count or len(gram), threads)
    rank = np.count_nonzero(values > 5e-7 * np.sqrt(len(gram)) * peak)
    if rank < (count or 1):
        raise ValueError(
            f"n_components={count} is more than the rank of the centred features, which is "
            f"{rank}. Use fewer components."
        )
    return values[:rank], vectors[:, :rank]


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
