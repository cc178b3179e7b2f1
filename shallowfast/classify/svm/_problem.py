"""The SVM's problem and its solution, whichever solver is used.

For one class, with signs y, costs c and the intercept as one more feature,

    primal(w) = ½‖w‖² + Σ cᵢ max(0, 1 − yᵢ w·xᵢ)²
    dual(β)   = Σ (yᵢβᵢ − βᵢ²/4cᵢ) − ½‖w‖²,   with w = Σ βᵢxᵢ and yᵢβᵢ ≥ 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from shallowfast.classify.svm._design import Weights

# Stands in for a cost of zero, whose dual term would divide by it.
_MIN_COST = 1e-20


@dataclass(frozen=True)
class Problem:
    """One-against-the-rest problems. Rows that are not listed take no part."""

    rows: np.ndarray
    labels: np.ndarray  # for each row of the design, its positive class, or -1
    classes: int
    positive_costs: np.ndarray  # for each row of the design
    negative_costs: np.ndarray

    @classmethod
    def one_against_the_rest(
        cls, labels: np.ndarray, sample_weight: np.ndarray, class_weight: np.ndarray, n_rows: int
    ) -> "Problem":
        """Return the problems with C = 1. The samples repeat until they fill ``n_rows``."""
        labels, plain = np.resize(labels, n_rows), np.resize(sample_weight, n_rows)
        weighted = plain * class_weight[labels]
        if len(class_weight) == 2:
            return cls(np.arange(n_rows), labels - 1, 1, weighted, weighted)
        # As in LIBLINEAR, a class's weight counts only where it is the positive one.
        return cls(np.arange(n_rows), labels, len(class_weight), weighted, plain)

    def signs_and_costs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return y and c, with a column for each class."""
        positive = self.labels[rows, None] == np.arange(self.classes)
        costs = np.where(positive, self.positive_costs[rows, None], self.negative_costs[rows, None])
        return np.where(positive, 1.0, -1.0), costs

    def scaled(self, factor: float) -> "Problem":
        positive, negative = (
            np.maximum(factor * x, _MIN_COST) for x in (self.positive_costs, self.negative_costs)
        )
        return replace(self, positive_costs=positive, negative_costs=negative)


@dataclass(frozen=True)
class Solution:
    weights: Weights | None  # None if they are left to be made from the duals
    intercepts: np.ndarray
    duals: np.ndarray  # β, one row for each row of the design
    epochs: int
    gap: float  # the largest of the classes' duality gaps, each over its primal objective


class Solver(Protocol):
    def variance(self, sample_weight: np.ndarray) -> float:
        """Return the rows' mean squared distance from their mean."""

    def solve(
        self,
        problem: Problem,
        start: Solution | None,
        tol: float,
        max_epochs: int,
        on_epoch: Callable[[], None],
    ) -> Solution:
        """``start`` solves a problem on some of these rows, with any costs. It is used up."""

    def scores(self, rows: np.ndarray, solution: Solution) -> np.ndarray: ...
