"""What an estimator, however it is composed, asks of its images, and where its features are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from shallowfast._base.network import ImageNetwork
from shallowfast._base.vectors import VectorEstimator
from shallowfast._support.runtime import with_jobs
from shallowfast.classify.sparse import LowRankSRC
from shallowfast.features.hashing import HashNetwork


def _inner(estimator: Any) -> list[Any]:
    """Return the estimators that this one hands its images to, fitted ones if there are any."""
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]
    if isinstance(estimator, Pipeline):
        return [estimator[0]]
    for name in ("members_", "nets_", "net_", "best_estimator_", "net", "estimator"):
        if (found := getattr(estimator, name, None)) is not None:
            return list(found) if isinstance(found, list | tuple) else [found]
    return []


def image_readers(estimator: Any) -> Iterator[Any]:
    """Yield the innermost estimators, which read the pixels."""
    if inner := _inner(estimator):
        for own in inner:
            yield from image_readers(own)
    else:
        yield estimator


def needs_one_size(estimator: Any) -> bool:
    """Whether the estimator cannot be fitted on images of mixed sizes."""
    return any(
        isinstance(x, VectorEstimator)
        or not type(x).__module__.startswith("shallowfast.")
        or (getattr(x, "block_size", None) is not None and not getattr(x, "pyramid", None))
        for x in image_readers(estimator)
    )


def is_tied_to_its_size(fitted: Any) -> bool:
    """Whether a network refuses every size but the one that it was fitted on."""
    return any(
        isinstance(x, ImageNetwork) and x.image_size_ is not None and not x._takes_any_size()
        for x in image_readers(fitted)
    )


def codes_jointly(estimator: Any) -> bool:
    """Whether a prediction depends on the other images of its call."""
    if isinstance(estimator, Pipeline):
        return codes_jointly(estimator[-1])
    return isinstance(estimator, LowRankSRC) or any(map(codes_jointly, _inner(estimator)))


def feature_makers(estimator: Any) -> list[Any]:
    """Return the transformers whose output, side by side, is the estimator's features."""
    if isinstance(estimator, FrozenEstimator):
        return feature_makers(estimator.estimator)
    if hasattr(estimator, "transform"):
        return [estimator]
    if isinstance(estimator, Pipeline) and len(estimator) > 1 and is_classifier(estimator):
        return [estimator[:-1]]
    return [maker for inner in _inner(estimator) for maker in feature_makers(inner)]


def hash_networks(estimator: Any) -> list[HashNetwork]:
    return [x for x in image_readers(estimator) if isinstance(x, HashNetwork)]


def side_by_side(estimators: list[Any], method: str, n_jobs: int | None, images: Any) -> Any:
    """Join what a method of each estimator returns along the second axis."""
    parts = [getattr(following(x, n_jobs), method)(images) for x in estimators]
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(parts, format="csr")
    return np.concatenate(parts, axis=1)


def following(estimator: Any, n_jobs: int | None) -> Any:
    """Return the estimator, or a shallow copy of it that runs on ``n_jobs`` threads."""
    if isinstance(estimator, Pipeline) and n_jobs is not None:
        return Pipeline([(name, following(step, n_jobs)) for name, step in estimator.steps])
    return (
        with_jobs(estimator, n_jobs)
        if "n_jobs" in getattr(estimator, "__dict__", ())
        else estimator
    )
