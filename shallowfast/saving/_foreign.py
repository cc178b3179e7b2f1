"""The scikit-learn classes that a file may hold. Their private state is never stored."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from shallowfast._support.checks import check_choice, check_integer
from shallowfast._support.expect import (
    FLOATS,
    expect,
    expect_array,
    expect_classes,
    expect_indices,
    expect_inputs,
    expect_list,
    expect_type,
)
from shallowfast.saving._registry import INPUT_ATTRIBUTES, Kind

_METRICS = ("minkowski", "euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "cosine")


def make_frozen(estimator: Any) -> FrozenEstimator:
    expect_type("estimator", estimator, BaseEstimator)
    return FrozenEstimator(estimator)


def make_pipeline(steps: Any, verbose: Any = False) -> Pipeline:
    expect_list("steps", steps)
    for step in steps:
        expect_list("A step", step, 2)
        expect_type("A step's name", step[0], str)
        if not isinstance(step[1], BaseEstimator):
            check_choice("A step, if not an estimator,", step[1], ("passthrough", None))
        elif step is not steps[-1]:
            expect(hasattr(step[1], "transform"), f"the step {step[0]} is no transformer")
    return Pipeline(steps, verbose=verbose)


def check_linear_svc(model: Any) -> None:
    classes, width = expect_classes(model), expect_inputs(model)
    outputs = 1 if classes == 2 else classes
    expect_array("coef_", model.coef_, FLOATS, outputs, width, or_sparse=True)
    if not isinstance(model.intercept_, float):
        expect_array("intercept_", model.intercept_, FLOATS, outputs)


def neighbors_state(model: Any) -> dict[str, Any]:
    """Return the training set, from which `refit_neighbors` builds any search tree again."""
    state = vars(model)
    if "_fit_X" not in state:
        return {}
    public = state.keys() & {"classes_", "n_features_in_", "feature_names_in_"}
    return {"samples": model._fit_X, "labels": model._y} | {x: state[x] for x in sorted(public)}


def refit_neighbors(model: Any) -> None:
    samples, labels = vars(model).pop("samples"), vars(model).pop("labels")
    check_choice("metric", model.metric, _METRICS)
    check_integer("leaf_size", model.leaf_size)
    count, _ = expect_array("samples", samples, None, None, expect_inputs(model), or_sparse=True)
    expect(samples.dtype.kind in "biuf", "samples must be numbers")
    expect_indices("labels", labels, count, expect_classes(model))
    named = {x: vars(model)[x] for x in vars(model).keys() & {"classes_", "feature_names_in_"}}
    # Given a column of distinct labels, scikit-learn warns that they may not be classes.
    model.fit(sparse.csr_matrix(samples) if sparse.issparse(samples) else samples, np.zeros(count))
    vars(model).update(named, _y=labels)


def _untyped(*names: str) -> dict[str, Any]:
    return dict.fromkeys((*INPUT_ATTRIBUTES, "classes_", *names), Any)


# scikit-learn's parameters come and go, so those that are stored are spelled out.
FOREIGN_KINDS = {
    "FrozenEstimator": Kind(FrozenEstimator, ("estimator",), make=make_frozen),
    "Pipeline": Kind(Pipeline, ("steps", "verbose"), make=make_pipeline),
    "KNeighborsClassifier": Kind(
        KNeighborsClassifier,
        ("n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric"),
        _untyped("samples", "labels"),
        take=neighbors_state,
        check=refit_neighbors,
    ),
    "LinearSVC": Kind(
        LinearSVC,
        (
            *("penalty", "loss", "dual", "tol", "C", "multi_class", "fit_intercept"),
            *("intercept_scaling", "class_weight", "verbose", "random_state", "max_iter"),
        ),
        _untyped("coef_", "intercept_", "n_iter_"),
        check=check_linear_svc,
    ),
}
