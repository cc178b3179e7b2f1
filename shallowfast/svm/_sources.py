"""Where the classifier's features come from: a network of ours, any transformer, or X itself."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import has_fit_parameter

from shallowfast._images import Images, check_images
from shallowfast._matrices import Matrix, StoredMatrix
from shallowfast._network import ImageNetwork

# Enough images a batch that reading the weights costs little beside them.
_BATCH_BYTES = 2**25
_PROBED_ROWS = 4


class Source(Protocol):
    """The features of some samples. With flips, the mirror images follow as further rows."""

    n_rows: int

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        """Return the features of some rows, or of all."""


class _NetworkSource:
    def __init__(self, network: ImageNetwork, X: Any, flip: bool) -> None:
        images = network._check_images(X)
        self.network, self.images = network, images + images.mirrored() if flip else images
        self.n_rows = len(self.images)

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        return self.network._matrix(
            self.images if rows is None else self.images.take(rows), verbose
        )


class _TransformerSource:
    def __init__(self, transformer: Any, X: Any, flip: bool, threads: int) -> None:
        self.transformer, self.X, self.threads = transformer, X, threads
        self.n_rows = count_samples(X)
        if flip:
            check_images(X)
            self.X, self.n_rows = [*X, *(np.asarray(x)[:, ::-1] for x in X)], 2 * self.n_rows

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        X = take_samples(self.X, rows)
        if self.transformer is not None:
            if isinstance(X, list) and len({np.shape(x) for x in X}) == 1 and np.ndim(X[0]) > 1:
                X = np.stack(X)
            X = check_array(self.transformer.transform(X), accept_sparse="csr", dtype=np.float32)
        return StoredMatrix(X, self.threads)


def make_source(network: Any, X: Any, flip: bool, threads: int) -> Source:
    if isinstance(network, FrozenEstimator):
        network = network.estimator
    if isinstance(network, ImageNetwork):
        return _NetworkSource(network, X, flip)
    return _TransformerSource(network, X, flip, threads)


def probe(source: Source) -> Matrix:
    """Return the features of a few rows, to tell the size of all."""
    return source.matrix(np.unique(np.linspace(0, source.n_rows - 1, _PROBED_ROWS, dtype=int)))


def batches(source: Source) -> Iterator[Matrix]:
    """Yield the features of all rows, in order and in bounded memory."""
    if source.n_rows <= 4 * _PROBED_ROWS:
        yield source.matrix(None)
        return
    start, size = 0, 4 * _PROBED_ROWS
    while start < source.n_rows:
        matrix = source.matrix(np.arange(start, min(start + size, source.n_rows)))
        start += size
        size = int(np.clip(_BATCH_BYTES * matrix.n_rows / max(matrix.n_bytes, 1), 1, 2048))
        yield matrix


def fit_network(
    network: Any, X: Any, y: np.ndarray, X_unlabeled: Any, settings: dict[str, Any]
) -> Any:
    """Return a fitted clone, with ``settings`` in place of its own where it is one of ours."""
    if network is None:
        return None
    network = clone(network)
    if isinstance(network, ImageNetwork):
        network.set_params(**settings)
    if X_unlabeled is None or isinstance(network, FrozenEstimator):
        return network.fit(X, y)
    if not has_fit_parameter(network, "X_unlabeled"):
        raise ValueError(f"{type(network).__name__} cannot learn from X_unlabeled. Leave it out.")
    return network.fit(X, y, X_unlabeled=X_unlabeled)


def count_samples(X: Any) -> int:
    return len(X) if isinstance(X, list | tuple | Images) else X.shape[0]


def take_samples(X: Any, rows: np.ndarray | None) -> Any:
    if rows is None:
        return X
    if isinstance(X, Images):
        return X.take(rows)
    if (isinstance(X, np.ndarray) or sparse.issparse(X)) and (np.diff(rows) == 1).all():
        return X[rows[0] : rows[-1] + 1]
    return _safe_indexing(X, rows)
