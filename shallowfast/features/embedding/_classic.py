"""The dense embeddings that the fuzzy ones build on."""

from typing import Any

import numpy as np

from shallowfast.features.embedding import _graphs
from shallowfast.features.embedding._base import GraphEmbedding, Normalize


class MMC(GraphEmbedding):
    """The maximum margin criterion (Li, Jiang and Zhang 2006).

    Maximises the between-class scatter minus the within-class scatter.

    Parameters
    ----------
    n_components : int, optional
        At most the rank of the centred data. By default 40, or all that PCA keeps if that is fewer.
    energy : float, default=0.95
        The share of the variance that PCA keeps first. It keeps at least ``n_components`` axes.
    normalize : bool or "auto", default="auto"
        Scale each embedded sample to unit norm, so that distances compare angles. "auto" does so
        from 10 components on. With False, ``transform`` is linear.
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The best first, each with its largest entry positive. Dense ones have unit norm.
    mean_ : ndarray of shape (n_features,)
    n_components_ : int
    """

    _is_supervised = True

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        means = _graphs.class_means(points, labels)
        return _graphs.scatter(means, threads) - _graphs.scatter(points - means, threads), None


class NeighborhoodEmbedding(GraphEmbedding):
    """An embedding of one nearest-neighbour graph."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 5,
        energy: float = 0.95,
        normalize: Normalize = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components, energy=energy, normalize=normalize, n_jobs=n_jobs, verbose=verbose
        )
        self.n_neighbors = n_neighbors


class LPP(NeighborhoodEmbedding):
    """Locality preserving projections (He and Niyogi 2003): neighbours stay close. No labels.

    Parameters
    ----------
    n_neighbors : int, default=5
        Limited to the number of other samples.
    n_components, energy, normalize, n_jobs, verbose
        As in :class:`MMC`, and so are the attributes.
    """

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        graph = _graphs.heat_graph(points, self.n_neighbors, threads)
        spread = _graphs.scatter(points * np.sqrt(graph.sum(axis=1))[:, None], threads)
        return -_graphs.laplacian_scatter(points, graph, threads), spread


class NPE(NeighborhoodEmbedding):
    """Neighbourhood preserving embedding (He et al. 2005), the linear form of LLE. No labels.

    Each sample stays the same mix of its neighbours. Parameters and attributes are those of
    :class:`LPP`.
    """

    def _criterion(self, points: np.ndarray, labels: Any, threads: int) -> tuple[np.ndarray, Any]:
        graph = _graphs.reconstruction_graph(points, self.n_neighbors, threads)
        errors = _graphs.reconstruction_scatter(points, graph, threads)
        return -errors, _graphs.scatter(points, threads)
