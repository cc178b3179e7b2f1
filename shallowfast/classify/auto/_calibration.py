"""From an SVM's scores to probabilities: a softmax of gain × score + offset."""

import numpy as np
from scipy import optimize, special

# What held-out scores usually ask for. It stands where there are none, and steadies a few.
_USUAL_GAIN = 5.0


def all_classes(scores: np.ndarray) -> np.ndarray:
    """Give two classes a column each."""
    return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores


def calibrate(
    scores: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the gain and the offsets that make held-out labels likeliest.

    The offsets are one multiple of the logarithms of the classes' sizes.
    """
    columns, priors = all_classes(scores.astype(np.float64)), np.log(class_sizes)
    priors -= priors.mean()
    right = columns[np.arange(len(labels)), labels].sum(), priors[labels].sum()

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        gain = _USUAL_GAIN * np.exp(point[0])
        logits = gain * columns + point[1] * priors
        logs = special.log_softmax(logits, axis=1)
        shares = np.exp(logs)
        slopes = np.array([np.vdot(shares, columns), shares.sum(axis=0) @ priors]) - right
        value = -logs[np.arange(len(labels)), labels].sum()
        return value + point @ point, slopes * (gain, 1) + 2 * point

    point = optimize.minimize(cost, np.zeros(2), jac=True, bounds=[(-6, 3), (-2, 2)]).x
    offsets = point[1] * priors
    return float(_USUAL_GAIN * np.exp(point[0])), np.diff(offsets) if scores.shape[
        1
    ] == 1 else offsets
