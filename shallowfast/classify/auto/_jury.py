"""Judging features by kernel ridge regression, whose held-out predictions have a closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from shallowfast._data.folds import is_alone

_RIDGE = 0.05
_BOOTSTRAPS = 200


@dataclass(frozen=True)
class Judgement:
    """For each image that can be held out, what the model fitted without its group made of it."""

    losses: np.ndarray
    correct: np.ndarray


def unit_gram(features: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the rows at unit length, centred and scaled to a mean of 1."""
    gram = features @ features.T
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-30))
    gram /= np.outer(lengths, lengths)
    means = gram.mean(axis=0, dtype=np.float64)
    centred = gram - means - means[:, None] + means.mean()
    return (centred / max(centred.diagonal().mean(), 1e-3)).astype(np.float32)


class Jury:
    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        """Both count from 0, with no gaps."""
        self.labels = labels
        self.targets = np.eye(labels.max() + 1)[labels]
        self.rows = np.flatnonzero(~is_alone(labels, groups))
        self.groups = groups[self.rows]
        # Each class counts as much, however rare.
        self.weights = 1 / np.bincount(labels)[labels[self.rows]]
        self.weights /= self.weights.sum() or 1
        sizes = np.bincount(groups)
        self.crowds = [np.flatnonzero(groups == group) for group in np.flatnonzero(sizes > 1)]

    def judge(self, gram: np.ndarray) -> Judgement:
        """With H = (K + λI)⁻¹, leaving out a group g makes its residuals (H_gg)⁻¹ (HY)_g."""
        kernel = gram + 1.0  # the intercept's share
        kernel = kernel.astype(np.float64) + _RIDGE * np.eye(len(gram))
        root = linalg.lapack.dtrtri(np.linalg.cholesky(kernel), lower=True)[0]
        duals = root.T @ (root @ self.targets)
        residuals = duals / np.square(root).sum(axis=0)[:, None]
        for crowd in self.crowds:
            residuals[crowd] = np.linalg.solve(root[:, crowd].T @ root[:, crowd], duals[crowd])
        mean = self.targets.mean(axis=0)
        wanted, got = self.targets[self.rows] - mean, (self.targets - residuals)[self.rows] - mean
        # Without the best common gain, squared errors would favour timid over right predictions.
        gain = max(self.weights @ (wanted * got).sum(axis=1), 0) / (
            self.weights @ np.square(got).sum(axis=1) + 1e-12
        )
        return Judgement(
            np.square(wanted - gain * got).sum(axis=1),
            (got + mean).argmax(axis=1) == self.labels[self.rows],
        )

    def loss(self, judgement: Judgement) -> float:
        return float(judgement.losses @ self.weights)

    def optimism(self, judgements: list[Judgement], rng: np.random.Generator) -> float:
        """Return how much picking the best of these flatters its accuracy, by the bootstrap."""
        if not len(self.rows):
            return 0.0
        groups = np.unique(self.groups, return_inverse=True)[1]
        count = groups.max() + 1
        draws = rng.multinomial(count, np.full(count, 1 / count), _BOOTSTRAPS)[:, groups]
        losses = np.array([x.losses * self.weights for x in judgements])
        picked = np.array([x.correct for x in judgements])[(draws @ losses.T).argmin(axis=1)]
        flattered = (draws * picked).sum(axis=1) / draws.sum(axis=1)
        return max(float(np.mean(flattered - picked.mean(axis=1))), 0.0)
