"""Checks of labels and of the weights of samples and classes."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import type_of_target


def check_labels(y: Any, n_samples: int, owner: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each sample's index among them."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None. Pass labels.")
    if n_samples == 0:
        raise ValueError("There are no images: X has 0 samples. Pass at least one a class.")
    if hasattr(y, "isna"):  # scikit-learn would round pandas' nullable integers to floats
        if np.any(y.isna()):
            raise ValueError("Some labels are missing (NaN). Fill them in, or drop their samples.")
        y = np.asarray(y)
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
        raise ValueError(
            "The labels are of mixed types, or some are missing. Convert y to one type."
        ) from None
    # Judged on a few classes: given many, scikit-learn warns of one image a class, which is common.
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
    weights = compute_class_weight(class_weight, classes=classes, y=classes)
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("class_weight must be finite and not negative.")
    return weights
