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

    outputs: np.ndarray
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
        class_sizes = np.bincount(labels)
        self.ridges = _RIDGE * class_sizes[labels] / class_sizes.mean()
        self.weights = 1 / class_sizes[labels[self.rows]]
        self.weights /= self.weights.sum() or 1
        sizes = np.bincount(groups)
        self.multi_image_groups = [
            np.flatnonzero(groups == group) for group in np.flatnonzero(sizes > 1)
        ]

    def score(self, gram: np.ndarray) -> HeldOutScores:
        """With H = (K + λI)⁻¹, leaving out a group g makes its residuals (H_gg)⁻¹ (HY)_g."""
        kernel = gram + 1.0  # the intercept's share
        kernel = kernel.astype(np.float64) + np.diag(self.ridges)
        root = linalg.lapack.dtrtri(np.linalg.cholesky(kernel), lower=True)[0]
        duals = root.T @ (root @ self.targets)
        residuals = duals / np.square(root).sum(axis=0)[:, None]
        for group in self.multi_image_groups:
            residuals[group] = np.linalg.solve(root[:, group].T @ root[:, group], duals[group])
        # Centring removes any preference for large classes, as calibration will.
        wanted, got = (
            x[self.rows] - self.weights @ x[self.rows]
            for x in (self.targets, self.targets - residuals)
        )
        # Without the best common gain, squared errors would favour timid over right predictions.
        gain = max(self.weights @ (wanted * got).sum(axis=1), 0) / (
            self.weights @ np.square(got).sum(axis=1) + 1e-12
        )
        return HeldOutScores(
            got,
            np.square(wanted - gain * got).sum(axis=1),
            got.argmax(axis=1) == self.labels[self.rows],
        )

    def loss(self, scores: HeldOutScores) -> float:
        return float(scores.losses @ self.weights)

    def relative_error(self, scores: HeldOutScores) -> float:
        """Return the balanced error as a share of a guesser's."""
        return float(~scores.correct @ self.weights) / (1 - 1 / self.targets.shape[1])

    def hinge_loss(self, scores: HeldOutScores) -> float:
        """Return the squared hinge loss of each class against the rest, at its best threshold.

        Unlike `loss`, this does not count it as an error when a gross defect scores far too high.
        A guesser's is 1.
        """
        is_own = self.targets[self.rows] > 0
        present = is_own.any(axis=0) & ~is_own.all(axis=0)
        is_own, outputs = is_own[:, present], scores.outputs[:, present]
        weights = np.where(is_own, 0.5 / is_own.sum(axis=0), 0.5 / (~is_own).sum(axis=0))
        outputs = outputs - (weights * outputs).sum(axis=0)
        outputs /= np.sqrt((weights * outputs**2).sum(axis=0)) + 1e-12
        margins = (np.where(is_own, 1, -1) * (outputs - x) for x in np.linspace(-0.6, 0.6, 9))
        losses = [
            (weights * np.maximum(1 - gain * margin, 0) ** 2).sum(axis=0)
            for margin in margins
            for gain in (0, 0.3, 0.5, 0.8, 1.2, 2, 3)
        ]
        return float(np.min(losses, axis=0).mean()) if present.any() else 0.0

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
