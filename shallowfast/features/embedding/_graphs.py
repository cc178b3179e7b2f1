"""Sparse graphs on the samples, and the scatter matrices that they define."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from shallowfast import _core
from shallowfast._linalg.neighbors import nearest, squared_distances
from shallowfast._linalg.rows import inner_products

# The ridge on the local Gram matrices of locally linear embedding, over their trace.
LLE_RIDGE = 1e-3


def adjacency(neighbors: np.ndarray, weights: np.ndarray) -> Any:
    """Return the directed graph with these weights from each sample to its neighbours."""
    present = neighbors >= 0
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return sp.csr_array((weights[present], neighbors[present], starts), shape=(len(present),) * 2)


def heat_graph(points: np.ndarray, k: int, threads: int) -> Any:
    """Link near neighbours by exp(−d² / t), with t the mean of their d²."""
    neighbors = nearest(points, k, threads)
    squares = squared_distances(points, neighbors)
    # The floor keeps an outlier attached.
    graph = adjacency(neighbors, np.exp(-np.minimum(squares / (squares.mean() or 1), 20)))
    return graph.maximum(graph.T)


def reconstruction_graph(points: np.ndarray, k: int, threads: int) -> Any:
    """Return the weights of locally linear embedding."""
    neighbors = nearest(points, k, threads)
    return adjacency(neighbors, _core.barycenter_weights(points, neighbors, LLE_RIDGE, threads))


def class_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Replace each point by its class's mean, which applies the graph that links whole classes."""
    members = sp.eye_array(labels.max() + 1, format="csr")[labels]
    return ((members.T @ points) / np.bincount(labels)[:, None])[labels]


def scatter(points: np.ndarray, threads: int) -> np.ndarray:
    """Return XᵀX."""
    columns = points.T
    return inner_products(columns, columns, threads)


def laplacian_scatter(points: np.ndarray, graph: Any, threads: int) -> np.ndarray:
    """Return XᵀLX for the Laplacian L of a symmetric graph."""
    pulled = graph.sum(axis=1)[:, None] * points - graph @ points
    return inner_products(points.T, pulled.T, threads)


def reconstruction_scatter(points: np.ndarray, graph: Any, threads: int) -> np.ndarray:
    """Return Xᵀ(I − W)ᵀ(I − W)X, leaving out the samples that have no neighbours."""
    return scatter((points - graph @ points)[np.diff(graph.indptr) > 0], threads)


def margin(spread: np.ndarray, compact: np.ndarray, mu: float) -> np.ndarray:
    """Return spread − mu compact, each at unit trace so that one mu suits any size of graph."""
    return spread / (spread.trace() or 1) - mu * compact / (compact.trace() or 1)
