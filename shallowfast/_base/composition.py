"""Questions about an estimator, however it is composed.

Ours answer through the methods of `Estimator`. scikit-learn's containers are described here.
"""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from shallowfast._base.estimator import Estimator
from shallowfast._base.network import ImageNetwork
from shallowfast._data.stacking import stack
from shallowfast._support.threads import using_jobs


def parts(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators that get this one's ``X`` as it is: the fitted ones, if any."""
    if isinstance(estimator, Estimator):
        return estimator._parts()
    if isinstance(estimator, Pipeline):
        return [estimator[0]]
    if isinstance(estimator, CalibratedClassifierCV) and hasattr(estimator, "classes_"):
        return [fold.estimator for fold in estimator.calibrated_classifiers_]
    # scikit-learn's meta-estimators keep what they wrap under these names.
    own = vars(estimator)
    wrapped = own.get("best_estimator_", own.get("estimator_", own.get("estimator")))
    return [] if wrapped is None else [wrapped]


def image_readers(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the innermost estimators, which read the pixels."""
    if inner := parts(estimator):
        for part in inner:
            yield from image_readers(part)
    else:
        yield estimator


def needs_one_size(estimator: BaseEstimator) -> bool:
    """Whether the estimator cannot be fitted on images of mixed sizes."""
    return any(
        not isinstance(x, Estimator) or x._needs_one_size() for x in image_readers(estimator)
    )


def is_tied_to_its_size(fitted: BaseEstimator) -> bool:
    """Whether a network refuses every size but the one that it was fitted on."""
    inputs = [x.model_.input for x in image_readers(fitted) if isinstance(x, ImageNetwork)]
    return any(x.size is not None and not x.takes_any_size for x in inputs)


def max_side(estimator: BaseEstimator) -> int:
    """Return the longest side, in pixels, that any part asks for, or 0."""
    own = estimator._max_side() if isinstance(estimator, Estimator) else 0
    return max([own, *map(max_side, parts(estimator))])


def decider(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator whose predictions a pipeline, a search or a frozen one passes on."""
    if isinstance(estimator, Pipeline):
        return decider(estimator[-1])
    if isinstance(estimator, FrozenEstimator | GridSearchCV | RandomizedSearchCV):
        return decider(parts(estimator)[0])
    return estimator


def codes_jointly(estimator: BaseEstimator) -> bool:
    """Whether a prediction depends on the other images of its call."""
    if isinstance(estimator, Pipeline):
        return codes_jointly(estimator[-1])
    if isinstance(estimator, Estimator) and estimator._codes_jointly():
        return True
    return any(map(codes_jointly, parts(estimator)))


def feature_makers(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the transformers whose output, side by side, is the estimator's features."""
    if hasattr(estimator, "transform"):
        return [estimator]
    if isinstance(estimator, Pipeline) and len(estimator) > 1 and is_classifier(estimator):
        return [estimator[:-1]]
    return [maker for part in parts(estimator) for maker in feature_makers(part)]


def hash_networks(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the networks that give codes."""
    return [x for x in image_readers(estimator) if hasattr(x, "encode")]


def side_by_side(estimators: list[Any], method: str, n_jobs: int | None, images: Any) -> Any:
    """Join what a method of each estimator returns along the second axis."""
    with using_jobs(n_jobs):
        return stack([getattr(x, method)(images) for x in estimators], axis=1)
