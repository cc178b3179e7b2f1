"""Deciding how much a user's own transformers count beside the chosen networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shallowfast._base.sources import features_of
from shallowfast.classify.auto._ridge import LeaveGroupOutRidge

# The shares of the features' variance that a transformer may get. Half is seldom far from the best,
# so any other but none must lower the loss by `_PRICE_OF_UNEVEN_SHARE`.
_SHARES = (0.0, 0.5, 0.1, 0.25, 0.75, 0.9)
_PRICE_OF_UNEVEN_SHARE = 0.02
_MIN_VARIANCE = 1e-4  # as a share of the mean square; features with less are taken to be constant


def weigh_extra_nets(
    own: Sequence[Any], extra: Sequence[Any], X: Any, ridge: LeaveGroupOutRidge, threads: int
) -> list[float]:
    """Return each extra network's weight where our own have 1, or 0 if it does not help.

    All networks are fitted, and ``X`` is the images that ``ridge`` validates on.
    """
    gram = np.sum([_centred_gram(net, X, threads) for net in own], axis=0)
    weights = []
    for net in extra:
        added = _centred_gram(net, X, threads)
        ours, theirs = max(gram.diagonal().mean(), _MIN_VARIANCE), added.diagonal().mean()
        share = 0.0 if theirs < _MIN_VARIANCE else _best_share(gram / ours, added / theirs, ridge)
        squared = share and share / (1 - share) * ours / theirs
        gram = gram + squared * added
        weights.append(float(np.sqrt(squared)))
    return weights


def _best_share(gram: np.ndarray, added: np.ndarray, ridge: LeaveGroupOutRidge) -> float:
    def loss(share: float) -> float:
        price = 1 + _PRICE_OF_UNEVEN_SHARE * (share not in (0, 0.5))
        # Our own part keeps its scale, or mere noise could gain by acting as a stronger ridge.
        return price * ridge.loss(ridge.score(gram + share / (1 - share) * added))

    return min(_SHARES, key=loss) if len(ridge.rows) else 0.5


def _centred_gram(net: Any, X: Any, threads: int) -> np.ndarray:
    """The features are at the scale that the SVM gives them: a mean squared norm of 1."""
    features = features_of(net, None)
    matrix = features.matrix(features.read(X), threads).stored()
    gram = matrix.gram(matrix).astype(np.float64)
    means = gram.mean(axis=0)
    return (gram - means - means[:, None] + means.mean()) / (gram.diagonal().mean() or 1)
