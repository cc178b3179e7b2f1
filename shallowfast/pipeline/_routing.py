"""Handing groups, weights and unlabelled images to the parts of an estimator that take them."""

import warnings
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from shallowfast._base.sources import fit_clone


def route(template: BaseEstimator, names: set[str]) -> tuple[BaseEstimator, set[str]]:
    """Return the estimator to fit, and which arguments it takes. Only groups may go unused."""
    estimator, taken = template, {name for name in names if has_fit_parameter(template, name)}
    if taken != names:
        with config_context(enable_metadata_routing=True):
            requesting = _requesting(template, names)
            if (routed := get_routing_for_object(requesting).consumes("fit", list(names))) > taken:
                estimator, taken = requesting, routed
    for name, what in ("X_unlabeled", "unlabelled images"), ("sample_weight", "weights"):
        if name in names - taken:
            raise ValueError(f"{type(template).__name__} cannot learn from {what}. Leave them out.")
    return estimator, taken


def fit_routed(template: BaseEstimator, owner: BaseEstimator, X: Any, y: Any, **data: Any) -> Any:
    """Fit a clone. Inside scikit-learn's containers, each part gets the data that its fit names."""
    estimator, taken = route(template, {name for name, x in data.items() if x is not None})
    if data["groups"] is not None and isinstance(vars(template).get("cv", ""), int | None):
        warnings.warn("Plain folds split the groups. Pass cv=GroupKFold().", stacklevel=2)
    with config_context(enable_metadata_routing=True if estimator is not template else None):
        return fit_clone(estimator, owner, X, y, **{name: data[name] for name in taken})


def _requesting(template: BaseEstimator, names: set[str]) -> BaseEstimator:
    """Return a clone whose parts ask for what they take, unless the user has said yes or no."""
    estimator = clone(template)
    frozen = set(map(id, template.get_params().values()))  # Only these are not cloned.
    for part in estimator.get_params().values():
        if not isinstance(part, BaseEstimator) or id(part) in frozen:
            continue
        if isinstance(routing := get_routing_for_object(part), MetadataRequest):
            for method in ("fit", "score"):
                requests = getattr(routing, method).requests
                if unset := {x: True for x in names if requests.get(x, False) is None}:
                    getattr(part, f"set_{method}_request")(**unset)
    return estimator
