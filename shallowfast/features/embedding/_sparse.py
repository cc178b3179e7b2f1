"""The sparse embeddings that use no fuzzy memberships."""

from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.utils import Tags

from shallowfast._linalg.eigen import significant_eigen
from shallowfast._support.checks import check_choice
from shallowfast.features.embedding import _graphs
from shallowfast.features.embedding._base import Normalize, SparseGraphEmbedding


class SDE(SparseGraphEmbedding):
    """Sparse difference embedding (Wan and Lai 2017). No labels.

    Maximises the total scatter minus ``mu`` times the scatter of LLE's errors, both at unit trace,
    then makes the directions sparse with an elastic net.

    Parameters
    ----------
    mu : float, default=0.5
    alpha, ridge
        As in :class:`FuzzySparseGraphEmbedding`.
    n_components, n_neighbors, energy, normalize, n_jobs, verbose
        As in :class:`LPP`, and so are the attributes.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        mu: float = 0.5,
        alpha: float = 0.02,
        ridge: float = 5e-4,
        n_neighbors: int = 5,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components, energy=energy, normalize=normalize, n_jobs=n_jobs, verbose=verbose
        )
        self.mu = mu
        self.alpha = alpha
        self.ridge = ridge
        self.n_neighbors = n_neighbors

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        graph = _graphs.reconstruction_graph(points, self.n_neighbors, threads)
        errors = _graphs.reconstruction_scatter(points, graph, threads)
        return _graphs.margin(_graphs.scatter(points, threads), errors, self.mu), None


class USSL(SparseGraphEmbedding):
    """Unified sparse subspace learning (Cai, He and Han 2007).

    Regresses each leading eigenvector of a graph on the features, with a lasso.

    Parameters
    ----------
    graph : {"classes", "neighbors"}, default="classes"
        "classes" links the samples of each class, and gives at most one component fewer than there
        are classes. "neighbors" is the graph of :class:`LPP`, and needs no labels.
    alpha : float, default=0.02
    ridge : float, default=0
        Both as in :class:`FuzzySparseGraphEmbedding`.
    n_components, n_neighbors, energy, normalize, n_jobs, verbose
        As in :class:`LPP`, and so are the attributes.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        graph: Literal["classes", "neighbors"] = "classes",
        alpha: float = 0.02,
        ridge: float = 0.0,
        n_neighbors: int = 5,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components, energy=energy, normalize=normalize, n_jobs=n_jobs, verbose=verbose
        )
        self.graph = graph
        self.alpha = alpha
        self.ridge = ridge
        self.n_neighbors = n_neighbors

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("graph", self.graph, ("classes", "neighbors"))

    def _directions(self, points: np.ndarray, labels: Any, count: int, threads: int) -> np.ndarray:
        if self.graph == "classes":
            responses = _contrasts(points, labels, threads)[:, :count]
            if responses.shape[1] < (self.n_components or 1):
                raise ValueError(
                    f"n_components={self.n_components} is more than the rank of the class means, "
                    f"which is {responses.shape[1]}."
                )
        else:
            graph = _graphs.heat_graph(points, self.n_neighbors, threads)
            responses = _smoothest_functions(points, graph, count, threads)
        # The lasso needs only the least-squares fit: the rest adds a constant to its objective.
        responses = responses / responses.std(axis=0)
        return np.linalg.solve(_graphs.scatter(points, threads), points.T @ responses).T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.graph == "classes"
        return tags


def _contrasts(points: np.ndarray, parts: np.ndarray, threads: int) -> np.ndarray:
    """Return centred functions that are constant on each part of a graph, as columns.

    They all share the top eigenvalue, so they are ordered by the spread of the parts' means.
    """
    means = _graphs.class_means(points, parts)
    errors = 1e-13 * np.vdot(points, points)  # class means may differ by rounding alone
    directions = significant_eigen(_graphs.scatter(means, threads), errors=errors)[1]
    return means @ directions[:, : parts.max()]


def _smoothest_functions(points: np.ndarray, graph: Any, count: int, threads: int) -> np.ndarray:
    """Return the leading solutions of W f = λ D f, except the constant, as columns."""
    parts = connected_components(graph, directed=False)[1]
    contrasts = _contrasts(points, parts, threads)[:, :count]
    if (missing := count - contrasts.shape[1]) == 0:
        return contrasts
    degrees = graph.sum(axis=1)
    roots, volumes = np.sqrt(degrees), np.bincount(parts, degrees)
    normalized = sp.diags_array(1 / roots) @ graph @ sp.diags_array(1 / roots)

    def apply(vector: np.ndarray) -> np.ndarray:
        # Each part of the graph has an eigenvalue 1. Lanczos would miss copies, so all become -1.
        return (
            normalized @ vector - 2 * roots * (np.bincount(parts, roots * vector) / volumes)[parts]
        )

    start = np.random.default_rng(0).standard_normal(len(roots))
    operator = LinearOperator(graph.shape, apply, dtype=np.float64)
    vectors = eigsh(operator, missing, which="LA", v0=start, tol=1e-6)[1]
    return np.hstack([contrasts, vectors[:, ::-1] / roots[:, None]])
