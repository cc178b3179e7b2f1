"""FuzzySparseGraphEmbedding's projection, assembled from scikit-learn's parts."""

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet
from sklearn.neighbors import NearestNeighbors


def fuzzy_sparse_components(
    images: np.ndarray, y: np.ndarray, count: int, mu: float, alpha: float, ridge: float, k: int = 5
) -> np.ndarray:
    """The classes must be of one size."""
    pca = PCA(0.95, svd_solver="full")
    P = pca.fit_transform(images.reshape(len(images), -1)).astype(np.float64)
    n, size = len(P), np.count_nonzero(y == y[0])
    near = NearestNeighbors(n_neighbors=n - 1, algorithm="brute").fit(P).kneighbors()[1]
    same = y[near] == y[:, None]
    friends = near[same].reshape(n, size - 1)[:, :k]
    rivals = near[~same].reshape(n, n - size)[:, :k]

    def votes(neighbors: np.ndarray) -> np.ndarray:
        return 0.49 * (y[near[neighbors, :k]] == y[:, None, None]).mean(axis=2)

    offsets = P[friends] - P[:, None]
    grams = offsets @ offsets.mT
    grams += np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(friends.shape[1])
    weights = np.linalg.solve(grams, np.ones(friends.shape[1])) * (0.51 + votes(friends))
    errors = np.einsum("nk,nkd->nd", weights / weights.sum(axis=1, keepdims=True), offsets)
    W = sp.csr_array(((1 - votes(rivals)).ravel(), rivals.ravel(), np.arange(n + 1) * k), (n, n))
    between, within = P.T @ (sp.csgraph.laplacian(W + W.T) @ P), errors.T @ errors
    V = np.linalg.eigh(between / between.trace() - mu * within / within.trace())[1][:, ::-1]

    # The same reduction as ours: one row a principal axis, not one a sample.
    roots = np.sqrt(pca.explained_variance_ / pca.explained_variance_.sum())[:, None]
    design, targets = np.asfortranarray(roots * pca.components_), roots * V[:, :count]
    targets /= np.abs(design.T @ targets).max(axis=0)
    net = ElasticNet(
        (alpha + ridge) / len(design),
        l1_ratio=alpha / (alpha + ridge),
        fit_intercept=False,
        selection="random",
        random_state=0,
        max_iter=10_000,
    )
    return net.fit(design, targets.astype(design.dtype)).coef_
