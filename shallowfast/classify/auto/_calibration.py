"""From an SVM's scores to probabilities: a softmax of gain × score + offset."""

import numpy as np
from scipy import optimize, special

from shallowfast.models import all_classes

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
