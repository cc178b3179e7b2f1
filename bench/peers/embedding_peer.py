"""The graph embeddings, assembled from scikit-learn's parts and LAPACK."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg
from sklearn.linear_model import ElasticNet
from sklearn.neighbors import NearestNeighbors

_K = 5


def _principal(X: np.ndarray, at_least: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes with 95% of the variance, and the scores, by the smaller Gram matrix."""
    X, is_wide = X - X.mean(axis=0), len(X) < X.shape[1]
    values, vectors = linalg.eigh(X @ X.T if is_wide else X.T @ X, driver="evd")
    totals = np.cumsum(values[::-1], dtype=np.float64)
    count = max(np.searchsorted(totals, 0.95 * totals[-1]) + 1, at_least)
    axes = np.ascontiguousarray(vectors[:, ::-1][:, :count].T)
    if is_wide:
        axes = axes @ X / np.sqrt(values[::-1][:count, None])
    return axes, (X @ axes.T).astype(np.float64)


def _graph(neighbors: np.ndarray, weights: np.ndarray) -> sp.csr_array:
    n, k = neighbors.shape
    return sp.csr_array((weights.ravel(), neighbors.ravel(), np.arange(n + 1) * k), (n, n))


def _errors(P: np.ndarray, neighbors: np.ndarray, ridge: float, votes: Any = 1) -> np.ndarray:
    """Return the scatter of what locally linear weights leave unexplained."""
    offsets, k = P[neighbors] - P[:, None], neighbors.shape[1]
    grams = offsets @ offsets.mT
    grams += ridge * np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(k)
    weights = np.linalg.solve(grams, np.ones(k)) * votes
    errors = np.einsum("nk,nkd->nd", weights / weights.sum(axis=1, keepdims=True), offsets)
    return errors.T @ errors


def _fuzzy_scatters(P: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes must be of one size."""
    distances = np.vecdot(P, P) / 2 - P @ P.T
    np.fill_diagonal(distances, np.inf)
    same, size = y[:, None] == y, np.count_nonzero(y == y[0])
    near, friends, rivals = (
        np.argpartition(x, k - 1, axis=1)[:, :k]
        for x, k in [
            (distances, _K),
            (np.where(same, distances, np.inf), min(_K, size - 1)),
            (np.where(same, np.inf, distances), _K),
        ]
    )

    def votes(neighbors: np.ndarray) -> np.ndarray:
        return 0.49 * (y[near[neighbors]] == y[:, None, None]).mean(axis=2)

    W = _graph(rivals, 1 - votes(rivals))
    return P.T @ (sp.csgraph.laplacian(W + W.T) @ P), _errors(P, friends, 1, 0.51 + votes(friends))


def _criterion(model: Any, P: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    name = type(model).__name__
    if name in ("MMC", "USSL"):
        members = sp.eye_array(y.max() + 1, format="csr")[y]
        sums = members.T @ P / np.sqrt(np.bincount(y))[:, None]
        return 2 * sums.T @ sums - P.T @ P if name == "MMC" else sums.T @ sums, None
    if name.startswith("Fuzzy"):
        spread, errors = _fuzzy_scatters(P, y)
    else:
        distances, near = NearestNeighbors(n_neighbors=_K, algorithm="brute").fit(P).kneighbors()
        if name == "LPP":
            W = _graph(near, np.exp(-(distances**2) / np.mean(distances**2)))
            W = W.maximum(W.T)
            return P.T @ (W @ P), (P.T * W.sum(axis=1)) @ P
        spread, errors = P.T @ P, _errors(P, near, 1e-3)
        if name == "NPE":
            return -errors, spread
    return spread / spread.trace() - model.mu * errors / errors.trace(), None


def components(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return what one of our embeddings would learn from rows, given its ``n_components``."""
    axes, P = _principal(X, model.n_components)
    V = linalg.eigh(*_criterion(model, P, y))[1][:, ::-1][:, : model.n_components]
    if not hasattr(model, "alpha"):
        return V.T.astype(axes.dtype) @ axes
    variances = np.square(P).sum(axis=0)[:, None]
    if type(model).__name__ == "USSL":
        V = _criterion(model, P, y)[0] @ V / variances

    # The same reduction as ours: one row a principal axis, not one a sample.
    roots = np.sqrt(variances / variances.sum()).astype(axes.dtype)
    design, targets = np.asfortranarray(roots * axes), roots * V
    targets /= np.abs(design.T @ targets).max(axis=0)
    net = ElasticNet(
        (model.alpha + model.ridge) / len(design),
        l1_ratio=model.alpha / (model.alpha + model.ridge),
        fit_intercept=False,
        selection="random",
        random_state=0,
        max_iter=10_000,
    )
    return np.atleast_2d(net.fit(design, targets.astype(design.dtype)).coef_)
