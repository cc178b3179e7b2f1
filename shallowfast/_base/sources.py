"""Where an estimator's features come from: a network of ours, any transformer, or X itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import has_fit_parameter, validate_data

from shallowfast._base.composition import image_readers
from shallowfast._base.estimator import Estimator
from shallowfast._base.network import ImageNetwork, check_columns
from shallowfast._data.dask_arrays import fetch, in_row_blocks, is_dask
from shallowfast._data.images import Images, check_images, join_views
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._linalg.rows import is_as_at_fit, is_plain, row_run, validated
from shallowfast._support.checks import check_integer
from shallowfast._support.expect import expect
from shallowfast._support.threads import using_jobs
from shallowfast.models import Features


@dataclass(frozen=True)
class RawSamples:
    """`Samples` that stay in the form that the user gave them."""

    X: Any

    @classmethod
    def of(cls, X: Any) -> "RawSamples":
        is_sized = isinstance(X, list | tuple | Images) or hasattr(X, "shape")
        return X if isinstance(X, cls) else cls(X if is_sized else np.asarray(X))

    def __len__(self) -> int:
        return len(self.X) if isinstance(self.X, list | tuple | Images) else self.X.shape[0]

    def __add__(self, other: "RawSamples") -> "RawSamples":
        parts = self.X, other.X
        return RawSamples(np.concatenate(parts) if is_dask(self.X) else [*self.X, *other.X])

    def take(self, rows: np.ndarray) -> "RawSamples":
        if isinstance(X := self.X, Images):
            return RawSamples(X.take(rows))
        if is_dask(X):
            return RawSamples(fetch(X, rows) if sparse.issparse(X._meta) else X[rows])
        if (isinstance(X, np.ndarray) or sparse.issparse(X)) and (np.diff(rows) == 1).all():
            return RawSamples(row_run(X, rows[0], rows[-1] + 1))
        return RawSamples(_safe_indexing(X, rows))

    def mirrored(self) -> "RawSamples":
        check_images(X := self.X)
        return RawSamples(X[:, :, ::-1] if is_dask(X) else [np.asarray(x)[:, ::-1] for x in X])

    def fetched(self) -> "RawSamples":
        return RawSamples(fetch(self.X)) if is_dask(self.X) else self


class GivenFeatures(Features):
    """``X`` is the features themselves."""

    n_features: int

    @property
    def n_outputs(self) -> int:
        return self.n_features

    def read(self, X: Any) -> RawSamples:
        X = X if is_plain(X) or is_dask(X) else check_array(X, accept_sparse="csr")
        if X.shape[1:] != (self.n_features,):
            raise ValueError(f"X has shape {X.shape}, but must have {self.n_features} columns.")
        return RawSamples(X)

    def row_bytes(self, samples: RawSamples) -> float:
        X = samples.X
        return 8 * X.nnz / X.shape[0] if sparse.issparse(X) else 4 * self.n_features

    def matrix(self, samples: RawSamples, threads: int, verbose: bool = False) -> Matrix:
        X = samples.X
        if is_dask(X):
            X = check_array(fetch(X), accept_sparse="csr", dtype=np.float32)
        with np.errstate(over="ignore"):
            return StoredMatrix(X, threads)


class TransformerFeatures(Features):
    """The output of a fitted transformer that has no model of ours."""

    transformer: BaseEstimator

    def validate(self) -> None:
        expect(hasattr(self.transformer, "transform"), "a network is no transformer")

    def read(self, X: Any) -> RawSamples:
        return RawSamples.of(X)

    def matrix(self, samples: RawSamples, threads: int, verbose: bool = False) -> Matrix:
        # Other libraries would gather a Dask array whatever its size.
        X = fetch(samples.X)
        if isinstance(X, list) and len({np.shape(x) for x in X}) == 1 and np.ndim(X[0]) > 1:
            X = np.stack(X)
        with using_jobs(threads):
            X = self.transformer.transform(X)
        return StoredMatrix(check_array(X, accept_sparse="csr", dtype=np.float32), threads)


def features_of(network: BaseEstimator | None, n_features_in: Any) -> Features:
    """Return the model of a fitted network or, without one, that of ``X``'s own columns."""
    if network is None:
        return GivenFeatures(check_integer("n_features_in_", n_features_in, maximum=2**62))
    inner = network.estimator if isinstance(network, FrozenEstimator) else network
    model = vars(inner).get("model_")
    return model if isinstance(model, Features) else TransformerFeatures(network)


def fit_networks(
    owner: Estimator, networks: Sequence[Any], X: Any, y: Any, X_unlabeled: Any
) -> list[Any]:
    """Return a fitted clone of each network. None and frozen ones stay as they are."""
    extra, fitted = {} if X_unlabeled is None else {"X_unlabeled": X_unlabeled}, []
    for net in networks:
        if net is not None and not isinstance(net, FrozenEstimator):
            if extra and not has_fit_parameter(net, "X_unlabeled"):
                raise ValueError(
                    f"{type(net).__name__} cannot learn from X_unlabeled. Leave it out."
                )
            net = fit_clone(net, owner, X if isinstance(net, Estimator) else fetch(X), y, **extra)
        fitted.append(net)
    if all(isinstance(net, ImageNetwork) for net in fitted):
        for name in {"n_features_in_", "feature_names_in_"} & vars(fitted[0]).keys():
            setattr(owner, name, getattr(fitted[0], name))
    return fitted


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


def check_samples(estimator: Any, X: Any, reset: bool) -> Any:
    """Check ``X`` if it is the features themselves. Images are left to the estimator's networks."""
    if is_dask(X):
        X = in_row_blocks(X)
    if estimator.net is not None:
        if not reset:
            return check_columns(estimator, X)
        readers = image_readers(estimator)
        has_views = any(isinstance(x, Estimator) and x._takes_two_views() for x in readers)
        return RawSamples.of(join_views(X) if has_views else X).X
    if not reset and is_as_at_fit(estimator, X):
        return X  # Bad values are found in the results.
    if len(getattr(X, "shape", ())) > 2:
        raise ValueError(
            f"X has shape {X.shape}, but with net=None it must be a matrix of features. For "
            f"images, pass a network: {type(estimator).__name__}(net=PCANet())."
        )
    if is_dask(X):  # Its rows are checked as they are fetched.
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validated(estimator, X, reset, np.float32)
