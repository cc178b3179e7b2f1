"""Embeddings whose graphs are weighted by fuzzy class memberships."""

from typing import Any

import numpy as np

from shallowfast import _core
from shallowfast._linalg.neighbors import (
    nearest_in_class,
    nearest_outside_class,
    squared_distances,
)
from shallowfast.features.embedding import _graphs
from shallowfast.features.embedding._base import GraphEmbedding, Normalize, SparseGraphEmbedding

# A class's few samples are nearly independent, so a weak ridge would fit the weights to noise.
_WITHIN_RIDGE = 1.0


def fuzzy_graphs(
    points: np.ndarray, labels: np.ndarray, k: int, n_within: int, n_between: int, threads: int
) -> tuple[Any, Any]:
    """Return the within-class reconstruction weights and the symmetric between-class graph."""
    same_class = nearest_in_class(points, labels, max(k, n_within), threads)
    other_class = nearest_outside_class(points, labels, max(k, n_between), threads)
    # The k nearest of any class are among those, so no third search is needed.
    candidates = np.hstack([same_class[:, :k], other_class[:, :k]])
    order = np.argsort(squared_distances(points, candidates), axis=1, kind="stable")
    voters = labels[np.take_along_axis(candidates, order[:, : min(k, len(points) - 1)], axis=1)]

    def memberships(neighbors: np.ndarray) -> np.ndarray:
        """Return each neighbour's membership of the class of the sample whose neighbour it is."""
        votes = sum(column[neighbors] == labels[:, None] for column in voters.T)
        return 0.51 * (labels[neighbors] == labels[:, None]) + 0.49 * votes / voters.shape[1]

    same_class, other_class = same_class[:, :n_within], other_class[:, :n_between]
    plain = _core.barycenter_weights(points, same_class, _WITHIN_RIDGE, threads)
    fuzzy = plain * memberships(same_class)
    # Weights are signed, so they can cancel. Where their sum is small, the plain ones are kept.
    sums = fuzzy.sum(axis=1, keepdims=True)
    within = _graphs.adjacency(same_class, np.divide(fuzzy, sums, out=plain, where=sums > 0.25))
    between = _graphs.adjacency(other_class, 1 - memberships(other_class))
    return within, (between + between.T) / 2


class FuzzyGraphEmbedding(GraphEmbedding):
    """Fuzzy local graph embedding with the maximum margin criterion (FLGE/MMC; Wan et al. 2017).

    Finds directions that push each sample from its nearest neighbours in other classes, and keep it
    a mix of its neighbours in its own. A neighbour counts by its fuzzy membership of the class.

    Parameters
    ----------
    mu : float, default=4
        The weight of the within-class scatter against the between-class one, both at unit trace.
    n_neighbors : int, default=5
        The neighbours that vote on a sample's memberships.
    n_within, n_between : int, default=5
        The neighbours in a sample's own class, and in others. All three counts are limited to
        the samples available.
    n_components, energy, normalize, n_jobs, verbose
        As in :class:`MMC`, and so are the attributes.
    """

    _is_supervised = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        mu: float = 4.0,
        n_neighbors: int = 5,
        n_within: int = 5,
        n_between: int = 5,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components, energy=energy, normalize=normalize, n_jobs=n_jobs, verbose=verbose
        )
        self.mu = mu
        self.n_neighbors = n_neighbors
        self.n_within = n_within
        self.n_between = n_between

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        counts = self.n_neighbors, self.n_within, self.n_between
        within, between = fuzzy_graphs(points, labels, *counts, threads)
        spread = _graphs.laplacian_scatter(points, between, threads)
        compact = _graphs.reconstruction_scatter(points, within, threads)
        return _graphs.margin(spread, compact, self.mu), None


class FuzzySparseGraphEmbedding(SparseGraphEmbedding, FuzzyGraphEmbedding):
    """Sparse graph embedding with fuzzy sets (Wan et al. 2021).

    :class:`FuzzyGraphEmbedding`, with each direction replaced by an elastic net on the features, so
    that most entries of ``components_`` are exactly zero.

    Parameters
    ----------
    alpha : float, default=0.02
        The L1 penalty, as a share of the smallest that would zero a whole component. Below 1.
    ridge : float, default=5e-4
        The L2 penalty, as a share of the variance that PCA keeps. It spreads a component over
        correlated features; with none, a component has no more entries than PCA has axes.
    n_components, mu, n_neighbors, n_within, n_between, energy, normalize, n_jobs, verbose
        As in :class:`FuzzyGraphEmbedding`, and so are the attributes.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 0.02,
        ridge: float = 5e-4,
        mu: float = 4.0,
        n_neighbors: int = 5,
        n_within: int = 5,
        n_between: int = 5,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            mu=mu,
            n_neighbors=n_neighbors,
            n_within=n_within,
            n_between=n_between,
            energy=energy,
            normalize=normalize,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.alpha = alpha
        self.ridge = ridge
