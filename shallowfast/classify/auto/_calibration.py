"""From an SVM's scores to probabilities: a softmax of gain × score + offset."""

import math

import numpy as np
from scipy import optimize, special

from shallowfast.models import Threshold, all_classes

# The gain that held-out scores usually call for. Few held-out images move it only a little.
_USUAL_GAIN = 5.0
# The penalties on the logarithm of the gain over the usual one, and on the multiple of the sizes.
_PENALTIES = np.array([1.0, 0.1])


def calibrate(
    scores: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray, class_weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the gain and the offsets under which the weighted held-out labels are likeliest.

    The offsets are the logarithms of the class weights, plus one multiple of those of the class
    sizes, which undoes the SVM's preference for large classes.
    """
    class_weights = np.maximum(class_weights / class_weights.max(), 1e-12)
    log_sizes, log_weights = (np.log(x) - np.log(x).mean() for x in (class_sizes, class_weights))
    # A class that was never held out is never right here, which must not count against it.
    seen, targets = np.unique(labels, return_inverse=True)
    columns, right = all_classes(scores.astype(np.float64))[:, seen], np.arange(len(labels))
    weights = class_weights[labels]

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        gain = _USUAL_GAIN * np.exp(point[0])
        logits = gain * columns + (point[1] * log_sizes + log_weights)[seen]
        logs = special.log_softmax(logits, axis=1)
        errors = np.exp(logs)
        errors[right, targets] -= 1
        errors *= weights[:, None]
        slopes = np.array([gain * np.vdot(errors, columns), errors.sum(axis=0) @ log_sizes[seen]])
        value = _PENALTIES @ point**2 - weights @ logs[right, targets]
        return value, slopes + 2 * _PENALTIES * point

    point = np.zeros(2)
    if len(seen) > 1:
        weights *= weights.sum() / (weights @ weights)  # they sum to the effective sample size
        point = optimize.minimize(cost, point, jac=True, bounds=[(-6, 3), (-8, 8)]).x
    offsets = point[1] * log_sizes + log_weights
    if scores.shape[1] == 1:
        offsets = np.diff(offsets)
    return float(_USUAL_GAIN * np.exp(point[0])), offsets


def threshold_for(probabilities: np.ndarray, index: int, name: object, recall: float) -> Threshold:
    """Return the threshold that catches a share of a class, from its held-out probabilities.

    A new image is as likely to fall into any of the n + 1 gaps between n held-out ones, so it is
    below the k-th lowest of them at a rate of k / (n + 1).
    """
    require_held_out(len(probabilities), name, recall)
    rank = max(math.floor((1 - recall) * (len(probabilities) + 1) + 1e-9), 1)
    lowest = np.sort(probabilities)[min(rank, len(probabilities)) - 1]
    # Above a half the class wins anyway. The margin keeps that image itself, despite rounding.
    return Threshold(index, float(np.clip(lowest * (1 - 1e-4), 1e-300, 0.5)))


def require_held_out(count: int, name: object, recall: float) -> None:
    """Refuse a target recall that so many images of a class cannot vouch for."""
    if count < (needed := max(math.ceil(recall / (1 - recall) - 1e-9), 1)):
        raise ValueError(
            f"A recall of {recall:g} needs {needed:,} held-out images of {name!r}, and there are "
            f"{count:,}. Ask for less, or train on more with this target_recall."
        )
