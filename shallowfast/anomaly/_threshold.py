"""Setting the threshold from the scores of held-out parts."""

import math
from statistics import NormalDist

import numpy as np

# At most this share of the training images is set aside, and none of fewer than so many.
_MAX_SUSPECT_SHARE, _MIN_IMAGES_TO_TRIM = 0.03, 20
# A suspect's log score is beyond the 90th percentile by this multiple of the way there from the
# median. Of normally distributed ones, that is 7 in 10,000.
_FENCE = 1.5
# The deviation of log scores that is assumed of few images, and how many images it counts for.
_PRIOR_DEVIATION, _PRIOR_IMAGES = 0.2, 4
# A score of 1 is that of a usual worst cell at every scale. Good parts are never this far below.
_MIN_SCORE = 0.25


def find_suspects(scores: np.ndarray) -> np.ndarray:
    """Return a mask of the few scores so far above the rest that their parts may be bad."""
    is_suspect = np.zeros(len(scores), bool)
    if len(scores) >= _MIN_IMAGES_TO_TRIM:
        logs = np.log(np.maximum(scores, _MIN_SCORE))
        median, high = np.quantile(logs, (0.5, 0.9))
        worst = np.argsort(-logs)[: math.ceil(_MAX_SUSPECT_SHARE * len(scores))]
        is_suspect[worst] = logs[worst] > high + _FENCE * (high - median)
    return is_suspect


def threshold_for_false_alarms(scores: np.ndarray, rate: float) -> float:
    """Return the score that a new good part exceeds with about this probability."""
    scores = np.sort(np.maximum(scores, _MIN_SCORE))
    # A new part is equally likely to take each of the n + 1 places among the scores.
    if n_above := math.floor(rate * (len(scores) + 1)):
        return float(scores[-n_above])
    # There are too few scores to hold such a one, so a log-normal tail is assumed.
    logs, n = np.log(scores), len(scores)
    variance = (n * logs.var() + _PRIOR_IMAGES * _PRIOR_DEVIATION**2) / (n - 1 + _PRIOR_IMAGES)
    reach = -NormalDist().inv_cdf(rate) * math.sqrt(variance * (1 + 1 / n))
    return max(float(scores[-1]), math.exp(logs.mean() + reach))


def threshold_for_misses(scores: np.ndarray, rate: float) -> float:
    """Return a score that a new bad part stays under with this probability, if there are enough."""
    n_below = max(math.floor(rate * (len(scores) + 1)), 1)
    return max(0.999 * float(np.sort(scores)[n_below - 1]), 1e-6)
