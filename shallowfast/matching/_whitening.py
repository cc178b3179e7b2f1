"""PCA of features too wide to be made dense, through the Gram matrix of a sample."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state

from shallowfast._checks import check_integer
from shallowfast._dask import blockwise
from shallowfast._linear import GramModel, WeightModel
from shallowfast._matrices import (
    CodeMatrix,
    CompiledMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._network import forget_fit, require_fitted
from shallowfast._runtime import available_memory, require_memory
from shallowfast._sources import apply_in_batches, check_samples, fit_network, make_source, probe

# The most that the components, or a network's sparse features, may take.
_MOST_BYTES = 1.5e9


class WhitenedPCA(TransformerMixin, BaseEstimator):
    """Project features on their principal components, each scaled to unit variance.

    The result is that of scikit-learn's ``PCA(whiten=True)`` on at most ``max_samples`` samples,
    up to each component's sign. The features are never made dense.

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

        gram = sample.gram(sample)
        values, vectors = _centred_spectrum(gram, wanted)
        duals = vectors * (np.sqrt(size - 1) / values)
        self.n_components_, self.explained_variance_ = len(values), values / (size - 1)
        self.offset_ = gram.mean(axis=0) @ duals
        self.model_ = _linear_model(sample, duals, budget)
        return self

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


def _centred_spectrum(gram: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    size, means = len(gram), gram.mean(axis=0)
    subset = None if count is None else (size - count, size - 1)
    centred = gram - means - means[:, None] + means.mean()
    values, vectors = linalg.eigh(centred, subset_by_index=subset, overwrite_a=True)
    # Each entry is off by about a float32 rounding of the largest.
    kept = np.flatnonzero(values > 5e-7 * np.sqrt(size) * gram.diagonal().max())[::-1]
    if len(kept) < (count or 1):
        raise ValueError(
            f"n_components={count} is more than the rank of the centred features, which is "
            f"{len(kept)}. Use fewer components."
        )
    vectors = vectors[:, kept]
    return values[kept], vectors * np.sign(
        vectors[np.abs(vectors).argmax(axis=0), range(len(kept))]
    )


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
