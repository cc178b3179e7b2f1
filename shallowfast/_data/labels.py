"""Checks of labels and of the weights of samples and classes."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from shallowfast._support.checks import check_number, is_integer, is_missing

_MIXED_TYPES = "The labels are of mixed types. Convert y to one type."


def check_labels(y: Any, n_samples: int, owner: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each sample's index among them."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None. Pass labels.")
    if n_samples == 0:
        raise ValueError("There are no images: X has 0 samples. Pass at least one per class.")
    y = _label_array(y)
    is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"
    if not is_plain:  # scikit-learn's checks take longer than a small fit
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    if len(y) != n_samples:
        raise ValueError(
            f"X has {n_samples} samples, but y has {len(y)} labels. Pass one for each."
        )
    try:
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError(_MIXED_TYPES) from None
    # A few classes suffice. Given many, scikit-learn warns that y may be a regression target.
    kind = "multiclass" if is_plain else type_of_target(classes[:20], "y")
    if kind not in ("binary", "multiclass") or (classes.dtype.kind == "f" and (classes % 1).any()):
        kind = "continuous" if classes.dtype.kind == "f" else kind
        raise ValueError(
            f"Unknown label type: {kind}. Labels must be classes: integers or strings."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}. {owner} needs samples of at least two."
        )
    return classes, labels


def _label_array(y: Any) -> np.ndarray:
    """Return labels as an array. Missing ones are refused, since NumPy would make a class "nan"."""
    array = np.asarray(y)
    if array.dtype.kind in "OT" or (array.dtype.kind == "U" and not isinstance(y, np.ndarray)):
        values = np.asarray(y, object).ravel().tolist()
        missing = np.array([is_missing(value) for value in values], bool)
    else:
        values, missing = [], (array != array).ravel()
    if isinstance(y, np.ma.MaskedArray):
        missing |= np.ma.getmaskarray(y).ravel()
    if missing.any():
        raise ValueError(
            f"{missing.sum():,} label(s) are missing (NaN or None), the first at index "
            f"{missing.argmax()}. Fill them in, or drop their samples."
        )
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError(_MIXED_TYPES)
    return np.array(array.tolist()) if array.dtype.kind == "T" else array


def check_sample_weight(sample_weight: Any, n_samples: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_samples)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), (n_samples,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must be ({n_samples},).")
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight is all zero. At least one weight must be non-zero.")
    return np.broadcast_to(weights, n_samples)


def check_class_weight(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray
) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(labels, sample_weight)
        return totals.mean() / totals
    if not isinstance(class_weight, Mapping | None):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}.")
    places = {label: place for place, label in enumerate(classes.tolist())}
    weights, unknown = np.full(len(classes), np.nan), []
    for key, weight in (class_weight or {}).items():
        # Folders make text of numbered classes, so the key 7 also names the class "7".
        place = places.get(key, places.get(str(key)) if is_integer(key) else None)
        if place is None:
            unknown.append(key)
        else:
            weights[place] = check_number(f"class_weight[{key!r}]", weight)
    # A fold may lack a class, so further keys are allowed if every class has its weight.
    if unknown and np.isnan(weights).any():
        raise ValueError(
            f"class_weight has the key {unknown[0]!r}, which is not one of the classes, "
            f"{reprlib.repr(classes.tolist())}."
        )
    return np.nan_to_num(weights, nan=1)
