"""The solver for few samples, which works on their Gram matrix."""

from collections.abc import Callable

import numpy as np

from shallowfast import _core
from shallowfast.classify.svm._design import Design
from shallowfast.classify.svm._problem import Problem, Solution

# An epoch is this many sweeps, or fewer if they would read more entries than can be interrupted.
_SWEEPS_PER_EPOCH = 100
_ENTRIES_PER_EPOCH = 10**9


class GramSolver:
    def __init__(self, design: Design, rng: np.random.Generator, threads: int) -> None:
        self.rng, self.threads = rng, threads
        self.gram = np.ones((design.n_rows, design.n_rows))  # the intercept's share
        for matrix, scale in zip(design.matrices, design.scales, strict=True):
            stored = matrix.stored()
            self.gram += stored.gram(stored) / scale**2

    def variance(self, sample_weight: np.ndarray) -> float:
        shares = sample_weight / sample_weight.sum()
        return float(shares @ self.gram.diagonal() - shares @ self.gram @ shares)

    def scores(self, rows: np.ndarray, solution: Solution) -> np.ndarray:
        return self.gram[rows] @ solution.duals

    def solve(
        self,
        problem: Problem,
        start: Solution | None,
        tol: float,
        max_epochs: int,
        on_epoch: Callable[[], None],
    ) -> Solution:
        duals, scores = np.zeros((2, problem.classes, len(self.gram)))
        if start is not None:
            duals[:], scores[:] = start.duals.T, start.duals.T @ self.gram
        gaps = np.full(problem.classes, np.inf)
        sweeps = int(np.clip(_ENTRIES_PER_EPOCH // self.gram.size, 1, _SWEEPS_PER_EPOCH))
        epochs = 0
        while epochs < max_epochs and gaps.max() > tol:
            _core.sweep_gram(
                self.gram,
                self.rng.permutation(problem.rows),
                problem.labels,
                problem.positive_costs,
                problem.negative_costs,
                duals,
                scores,
                gaps,
                tol,
                sweeps,
                int(self.rng.integers(2**32)),
                self.threads,
            )
            epochs += 1
            on_epoch()
        return Solution(None, duals.sum(axis=1), duals.T, epochs, float(gaps.max()))
