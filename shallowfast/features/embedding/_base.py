"""The steps that all embeddings share. Each method supplies a criterion."""

from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from shallowfast._base.estimator import all_or_nothing
from shallowfast._base.vectors import VectorEstimator, flattened, has_shape
from shallowfast._data.dask_arrays import blockwise
from shallowfast._linalg.eigen import signs, symmetric_eigen
from shallowfast._linalg.pca import project
from shallowfast._linalg.rows import (
    energies,
    inner_products,
    is_as_at_fit,
    peaks,
    reciprocal,
    unit_rows,
    working_dtype,
)
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.expect import FLOATS, expect_array, expect_inputs
from shallowfast._support.progress import progress
from shallowfast._support.threads import thread_count
from shallowfast._support.types import SamplesLike
from shallowfast.features.embedding._principal import Subspace, principal_subspace
from shallowfast.ops import lasso

DEFAULT_COMPONENTS = 40
# With fewer components, unit norm would discard too much: a sample's distance from the mean.
_MIN_COMPONENTS_TO_NORMALIZE = 10

Normalize: TypeAlias = bool | Literal["auto"]


class GraphEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, VectorEstimator):
    """PCA, then the directions that a subclass's ``_criterion`` scores highest."""

    components_: np.ndarray
    mean_: np.ndarray
    n_components_: int
    _is_supervised: ClassVar[bool] = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.energy = energy
        self.normalize = normalize
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        """Return A and B: the directions maximise vᵀAv / vᵀBv. None for B is the identity."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        if check_number("energy", self.energy, positive=True) > 1:
            raise ValueError(f"energy is a share of the variance, at most 1, not {self.energy!r}.")
        check_choice("normalize", self.normalize, ("auto", True, False))
        parameters = self.get_params()
        for name in parameters.keys() & {"n_neighbors", "n_within", "n_between"}:
            check_integer(name, parameters[name])
        if "mu" in parameters:
            check_number("mu", parameters["mu"])

    def _check_state(self) -> None:
        self._check_parameters()
        count, width = check_integer("n_components_", self.n_components_), expect_inputs(self)
        expect_array("components_", self.components_, FLOATS, count, width)
        expect_array("mean_", self.mean_, FLOATS, width)

    @all_or_nothing
    def fit(self, X: SamplesLike, y: ArrayLike | None = None) -> Self:
        """Learn the projection.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, ...)
            Images are flattened.
        y : array of shape (n_samples,)
            Ignored by the methods that use no labels.
        """
        self._check_parameters()
        threads, labels = thread_count(self.n_jobs), None
        if self.__sklearn_tags__().target_tags.required:
            rows, _, labels = self._labelled_rows(X, y)
        else:
            rows = self._training_rows(X)
        with serial_blas(), progress("Embedding", 3, self.verbose) as advance:
            space = principal_subspace(rows, self.energy, self.n_components or 1, threads)
            count = self.n_components or min(DEFAULT_COMPONENTS, len(space.axes))
            if count > len(space.axes):
                raise ValueError(
                    f"n_components={count} is more than the rank of the centred X, which is "
                    f"{len(space.axes)} (n_samples={rows.shape[0]}, n_features={rows.shape[1]})."
                )
            advance(1)
            directions = self._directions(space.scores, labels, count, threads)
            advance(1)
            components = self._to_features(space, directions, threads)
        self.components_ = components * signs(components) + 0  # adding 0 turns -0.0 into 0.0
        self.mean_, self.n_components_ = space.mean, len(components)
        return self

    @blockwise
    def transform(self, X: SamplesLike) -> np.ndarray:
        """Return ``(X - mean_) @ components_.T``, with rows scaled as ``normalize`` says."""
        rows = self._rows_to_project(X)
        dtype = working_dtype(rows)
        mean, components = (a.astype(dtype, copy=False) for a in (self.mean_, self.components_))
        embedded = project(rows, mean, components, thread_count(self.n_jobs))
        is_wide = self.n_components_ >= _MIN_COMPONENTS_TO_NORMALIZE
        normalize = is_wide if self.normalize == "auto" else self.normalize
        return unit_rows(embedded) if normalize else embedded

    def _rows_to_project(self, X: Any) -> Any:
        """Return rows for `project`, which converts an array and checks its values as it reads."""
        is_ready = isinstance(X, np.ndarray) and X.ndim > 1 and "components_" in vars(self)
        if is_ready and has_shape(X, self.image_shape_) and is_as_at_fit(self, flattened(X[:1])):
            images = X[..., 0] if X.ndim == 4 and X.shape[3] == 1 else X
            return images if images.ndim == 3 and not X.flags.c_contiguous else flattened(X)
        return self._new_rows(X)

    def _directions(self, points: np.ndarray, labels: Any, count: int, threads: int) -> np.ndarray:
        """Return the best directions in the principal subspace, as rows."""
        gain, cost = self._criterion(points, labels, threads)
        if cost is None:
            return symmetric_eigen(gain)[1][:, :count].T
        directions = scipy.linalg.eigh(gain, cost)[1][:, ::-1][:, :count].T
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def _to_features(self, space: Subspace, directions: np.ndarray, threads: int) -> np.ndarray:
        return inner_products(directions.astype(space.axes.dtype), space.axes.T, threads)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._is_supervised
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class SparseGraphEmbedding(GraphEmbedding):
    """An embedding whose components are elastic nets, fitted to the dense directions' scores."""

    alpha: float
    ridge: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("ridge", self.ridge)
        if check_number("alpha", self.alpha, positive=True) >= 1:
            raise ValueError(f"alpha must be below 1, which zeroes everything, not {self.alpha!r}.")

    def _to_features(self, space: Subspace, directions: np.ndarray, threads: int) -> np.ndarray:
        # With the scores' scatter RᵀR, the error of a is ‖R (axes a − direction)‖: the samples drop
        # out. Scaling the scatter to unit trace makes the ridge a share of the variance.
        covariance = inner_products(space.scores.T, space.scores.T, threads)
        root = np.linalg.cholesky(covariance / covariance.trace(), upper=True)
        dtype = space.axes.dtype
        atoms = inner_products(space.axes.T, root.astype(dtype), threads)
        # A constant feature's atom is rounding noise, which would make the lasso use float64.
        atoms[energies(atoms) < 1e-15] = 0
        signals = directions @ root.T
        # At this scale, alpha = 1 is the smallest penalty that makes a signal's codes all zero.
        scaled = unit_rows(signals).astype(dtype)
        scaled /= peaks(inner_products(scaled, atoms, threads))[:, None]
        solver: Literal["auto", "shrinkage"] = "shrinkage" if self.ridge >= 1e-5 else "auto"
        codes = lasso(
            scaled, atoms, self.alpha, ridge=self.ridge, solver=solver, tol=1e-3, n_jobs=threads
        )
        # Undo that scale and the penalties' shrinkage, by the factor that fits the scores best.
        fitted = codes @ atoms
        codes *= (np.vecdot(fitted, signals) * reciprocal(energies(fitted)))[:, None]
        return codes
