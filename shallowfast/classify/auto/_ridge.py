"""Scoring features by kernel ridge regression, whose held-out predictions have a closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from shallowfast._data.folds import is_alone

_RIDGE = 0.05
_BOOTSTRAPS = 200


@dataclass(frozen=True)
class HeldOutScores:
    """The loss and the outcome of each image, under the model fitted without its group."""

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


class LeaveGroupOutRidge:
    """Validation of Gram matrices on one set of labelled images. Every class counts equally."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        """Labels and groups count from 0, with no gaps."""
        self.labels = labels
        self.targets = np.eye(labels.max() + 1)[labels]
        self.rows = np.flatnonzero(~is_alone(labels, groups))
        self.groups = groups[self.rows]
        self.weights = 1 / np.bincount(labels)[labels[self.rows]]
        self.weights /= self.weights.sum() or 1
        sizes = np.bincount(groups)
        self.multi_image_groups = [
            np.flatnonzero(groups == group) for group in np.flatnonzero(sizes > 1)
        ]

    def score(self, gram: np.ndarray) -> HeldOutScores:
        """With H = (K + λI)⁻¹, leaving out a group g makes its residuals (H_gg)⁻¹ (HY)_g."""
        kernel = gram + 1.0  # the intercept's share
        kernel = kernel.astype(np.float64) + _RIDGE * np.eye(len(gram))
        root = linalg.lapack.dtrtri(np.linalg.cholesky(kernel), lower=True)[0]
        duals = root.T @ (root @ self.targets)
        residuals = duals / np.square(root).sum(axis=0)[:, None]
        for group in self.multi_image_groups:
            residuals[group] = np.linalg.solve(root[:, group].T @ root[:, group], duals[group])
        mean = self.targets.mean(axis=0)
        wanted, got = self.targets[self.rows] - mean, (self.targets - residuals)[self.rows] - mean
        # Without the best common gain, squared errors would favour timid over right predictions.
        gain = max(self.weights @ (wanted * got).sum(axis=1), 0) / (
            self.weights @ np.square(got).sum(axis=1) + 1e-12
        )
        return HeldOutScores(
            np.square(wanted - gain * got).sum(axis=1),
            (got / mean).argmax(axis=1) == self.labels[self.rows],
        )

    def loss(self, scores: HeldOutScores) -> float:
        return float(scores.losses @ self.weights)

    def optimism(self, candidates: list[HeldOutScores], rng: np.random.Generator) -> np.ndarray:
        """Return how much picking the best flatters its accuracy and its balanced accuracy."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        count = groups.max() + 1
        draws = rng.multinomial(count, np.full(count, 1 / count), _BOOTSTRAPS)[:, groups]
        losses = np.array([x.losses * self.weights for x in candidates])
        picked = np.array([x.correct for x in candidates])[(draws @ losses.T).argmin(axis=1)]
        weights = np.column_stack([np.full(len(groups), 1 / len(groups)), self.weights])
        flattered = (draws * picked) @ weights / (draws @ weights)
        return np.mean(flattered - picked @ weights, axis=0).clip(0)
