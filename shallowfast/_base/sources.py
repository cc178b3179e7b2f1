"""Where an estimator's features come from: a network of ours, any transformer, or X itself."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import has_fit_parameter, validate_data

from shallowfast._base.network import ImageNetwork
from shallowfast._data.dask_arrays import fetch, in_row_blocks, is_dask
from shallowfast._data.images import Images, check_images
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._linalg.rows import is_as_at_fit, row_run, validated
from shallowfast._support.progress import progress
from shallowfast._support.runtime import thread_count, using_jobs, with_jobs

# Enough images a batch that reading the weights costs little beside them, and few enough that the
# allocator hands the same memory out again.
_BATCH_BYTES = 30 * 2**20
_FIRST_BATCH_ROWS, _MOST_BATCH_ROWS = 16, 2048
_PROBED_ROWS = 4


class Source(Protocol):
    """The features of some samples. With flips, the mirror images follow as further rows."""

    n_rows: int
    first_batch: int  # rows whose features are sure to fit

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        """Return the features of some rows, or of all."""


class _NetworkSource:
    first_batch = _FIRST_BATCH_ROWS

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
        self.n_rows, self.first_batch = count_samples(X), _FIRST_BATCH_ROWS
        if transformer is None and not is_dask(X):
            n_bytes = 8 * X.nnz if sparse.issparse(X) else 4 * X.size
            self.first_batch = _batch_rows(n_bytes / self.n_rows)
        if flip:
            check_images(X)
            self.n_rows *= 2
            if is_dask(X):
                self.X = np.concatenate([X, X[:, :, ::-1]])
            else:
                self.X = [*X, *(np.asarray(x)[:, ::-1] for x in X)]

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        X = take_samples(self.X, rows)
        if self.transformer is not None:
            if isinstance(X, list) and len({np.shape(x) for x in X}) == 1 and np.ndim(X[0]) > 1:
                X = np.stack(X)
            X = self.transformer.transform(_as_taken_by(self.transformer, X))
        if self.transformer is not None or is_dask(self.X):
            X = check_array(fetch(X), accept_sparse="csr", dtype=np.float32)
        with np.errstate(over="ignore"):
            return StoredMatrix(X, self.threads)


def make_source(network: Any, X: Any, n_jobs: int | None, flip: bool = False) -> Source:
    network = unfrozen(network)
    if isinstance(network, ImageNetwork):
        return _NetworkSource(with_jobs(network, n_jobs), X, flip)
    if hasattr(network, "n_jobs"):
        network = with_jobs(network, n_jobs)
    return _TransformerSource(network, X, flip, thread_count(n_jobs))


def probe(source: Source) -> Matrix:
    """Return the features of a few rows, to tell the size of all."""
    return source.matrix(np.unique(np.linspace(0, source.n_rows - 1, _PROBED_ROWS, dtype=int)))


def apply_in_batches(
    function: Callable[[Matrix], np.ndarray], source: Source, verbose: bool
) -> np.ndarray:
    """Stack what a function makes of the features, which are held a bounded batch at a time."""
    if source.n_rows <= source.first_batch:
        return _finite(function(source.matrix(None)))
    parts, start, size = [], 0, source.first_batch
    with progress("Applying", source.n_rows, verbose) as advance:
        while start < source.n_rows:
            matrix = source.matrix(np.arange(start, min(start + size, source.n_rows)))
            parts.append(_finite(function(matrix)))
            advance(matrix.n_rows)
            start, size = start + size, _batch_rows(matrix.n_bytes / matrix.n_rows)
    return np.concatenate(parts)


def _batch_rows(row_bytes: float) -> int:
    return max(1, min(int(_BATCH_BYTES / max(row_bytes, 1)), _MOST_BATCH_ROWS))


def _finite(results: np.ndarray) -> np.ndarray:
    """A bad feature spoils its row's results, so the features need no pass of their own."""
    if not np.isfinite(results).all():
        raise ValueError("X contains NaN, infinity or a value too large for float32.")
    return results


def fit_network(network: Any, X: Any, y: Any, X_unlabeled: Any, owner: Any) -> Any:
    """Return a fitted clone, or the network itself if it is frozen."""
    if network is None or isinstance(network, FrozenEstimator):
        return network
    extra = {} if X_unlabeled is None else {"X_unlabeled": X_unlabeled}
    X = _as_taken_by(network, X)
    if extra and not has_fit_parameter(network, "X_unlabeled"):
        raise ValueError(f"{type(network).__name__} cannot learn from X_unlabeled. Leave it out.")
    return fit_clone(network, owner, X, y, **extra)


def fit_clone(estimator: Any, owner: Any, X: Any, y: Any, **extra: Any) -> Any:
    """Return a clone, fitted under the ``n_jobs`` and ``verbose`` that its owner sets."""
    estimator = clone(estimator)
    own = vars(estimator)
    is_made_verbose = owner.verbose and own.get("verbose") is False
    if is_made_verbose:
        own["verbose"] = True
    with using_jobs(owner.n_jobs):
        estimator.fit(X, y, **extra)
    if is_made_verbose:
        own["verbose"] = False
    return estimator


def _as_taken_by(transformer: Any, X: Any) -> Any:
    """Others' transformers would gather a Dask array whatever its size."""
    return X if getattr(transformer, "_takes_dask", False) else fetch(X)


def _as_samples(networks: Iterable[Any], X: Any) -> Any:
    """Return ``X`` in a form that has one sample a row."""
    for network in map(unfrozen, networks):
        if isinstance(network, ImageNetwork):
            X = network._as_samples(X)
    return X if isinstance(X, list | tuple | Images) or hasattr(X, "shape") else np.asarray(X)


def unfrozen(network: Any) -> Any:
    return network.estimator if isinstance(network, FrozenEstimator) else network


def check_samples(estimator: Any, X: Any, reset: bool) -> Any:
    """Check ``X`` if it is the features themselves. Images are left to the estimator's networks."""
    if is_dask(X):
        X = in_row_blocks(X)
    if estimator.net is not None:
        return _as_samples(
            estimator.net if isinstance(estimator.net, list | tuple) else [estimator.net], X
        )
    if not reset and is_as_at_fit(estimator, X):
        return X  # `apply_in_batches` finds bad values
    if len(getattr(X, "shape", ())) > 2:
        raise ValueError(
            f"X has shape {X.shape}, but with net=None it must be a matrix of features. For "
            f"images, pass a network: {type(estimator).__name__}(net=PCANet())."
        )
    if is_dask(X):  # Its rows are checked as they are fetched.
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validated(estimator, X, reset, np.float32)


def fetch_samples(X: Any) -> Any:
    """Return the samples in memory, or refuse by their size. ``X`` itself if they already are."""
    return X.fetched() if isinstance(X, Images) and X.is_lazy else fetch(X)


def count_samples(X: Any) -> int:
    return len(X) if isinstance(X, list | tuple | Images) else X.shape[0]


def take_samples(X: Any, rows: np.ndarray | None) -> Any:
    if rows is None:
        return X
    if isinstance(X, Images):
        return X.take(rows)
    if is_dask(X):
        return fetch(X, rows) if sparse.issparse(X._meta) else X[rows]
    if (isinstance(X, np.ndarray) or sparse.issparse(X)) and (np.diff(rows) == 1).all():
        return row_run(X, rows[0], rows[-1] + 1)
    return _safe_indexing(X, rows)
