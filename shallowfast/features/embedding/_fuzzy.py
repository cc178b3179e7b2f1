"""Embeddings whose graphs are weighted by fuzzy class memberships."""

from typing import Any

import numpy as np

from shallowfast import _core
from shallowfast._linalg.neighbors import (
    nearest_in_class,
    nearest_outside_class,
    squared_distances,
)
from shallowfast._support.parameters import parameters
from shallowfast.features.embedding import _graphs
from shallowfast.features.embedding._base import GraphEmbedding, SparseGraphEmbedding

# A class's few samples are nearly independent, so a weak ridge would fit the weights to noise.
_WITHIN_RIDGE = 1.0


def fuzzy_graphs(
    points: np.ndarray, labels: np.ndarray, k: int, n_within: int, n_between: int, threads: int
) -> tuple[Any, Any]:
    """Return the within-class reconstruction weights and the symmetric between-class graph."""
    friends = nearest_in_class(points, labels, max(k, n_within), threads)
    rivals = nearest_outside_class(points, labels, max(k, n_between), threads)
    # The k nearest of any class are among those, so no third search is needed.
    candidates = np.hstack([friends[:, :k], rivals[:, :k]])
    order = np.argsort(squared_distances(points, candidates), axis=1, kind="stable")
    voters = labels[np.take_along_axis(candidates, order[:, : min(k, len(points) - 1)], axis=1)]

    def memberships(neighbors: np.ndarray) -> np.ndarray:
        """Return how far each neighbour belongs to the class of the sample that chose it."""
        votes = sum(column[neighbors] == labels[:, None] for column in voters.T)
        return 0.51 * (labels[neighbors] == labels[:, None]) + 0.49 * votes / voters.shape[1]

    friends, rivals = friends[:, :n_within], rivals[:, :n_between]
    plain = _core.barycenter_weights(points, friends, _WITHIN_RIDGE, threads)
    fuzzy = plain * memberships(friends)
    # Weights are signed. A sum far below the least membership has cancelled, and cannot rescale.
    sums = fuzzy.sum(axis=1, keepdims=True)
    within = _graphs.adjacency(friends, np.divide(fuzzy, sums, out=plain, where=sums > 0.25))
    between = _graphs.adjacency(rivals, 1 - memberships(rivals))
    return within, (between + between.T) / 2


@parameters(mu=4.0, n_neighbors=5, n_within=5, n_between=5)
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
        The neighbours in a sample's own class, and in others. All three counts are cut to the
        samples that there are.
    n_components, energy, normalize, n_jobs, verbose
        As in :class:`MMC`, and so are the attributes.
    """

    _is_supervised = True

    mu: float
    n_neighbors: int
    n_within: int
    n_between: int

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        counts = self.n_neighbors, self.n_within, self.n_between
        within, between = fuzzy_graphs(points, labels, *counts, threads)
        spread = _graphs.laplacian_scatter(points, between, threads)
        compact = _graphs.reconstruction_scatter(points, within, threads)
        return _graphs.margin(spread, compact, self.mu), None


@parameters(alpha=0.02, ridge=5e-4)
class FuzzySparseGraphEmbedding(SparseGraphEmbedding, FuzzyGraphEmbedding):
    """Sparse graph embedding with fuzzy sets (Wan et al. 2021).

    :class:`FuzzyGraphEmbedding`, with each direction replaced by an elastic net on the features, so
    that most entries of ``components_`` are exactly zero.

    Parameters
    ----------
    alpha : float, default=0.02
        The L1 penalty, as a share of the least that would zero a whole component. Below 1.
    ridge : float, default=5e-4
        The L2 penalty, as a share of the variance that PCA keeps. It spreads a component over
        correlated features; with none, a component has no more entries than PCA has axes.
    n_components, mu, n_neighbors, n_within, n_between, energy, normalize, n_jobs, verbose
        As in :class:`FuzzyGraphEmbedding`, and so are the attributes.
    """
