"""The solver for many samples: block coordinate ascent on the dual, all classes at once.

A batch scores its rows, solves its own problem under a sketch of the Gram matrix, and updates the
weights. The update measures the true curvature along the step, and a step that overshoots is cut
back to the exact maximum on its line. The dual therefore rises by a fixed share of what coordinate
ascent would gain, whatever the sketch is worth, and the iteration converges linearly.
"""

from collections.abc import Callable

import numpy as np

from shallowfast import _core
from shallowfast._linalg.matrices import fill_panels, panel_shape
from shallowfast._support.ranges import split
from shallowfast.classify.svm._design import Design
from shallowfast.classify.svm._problem import Problem, Solution
from shallowfast.classify.svm._sketch import Sketch

BATCH_ROWS = 1024
# A step is kept if the maximum on its line lies at least this far along it.
_SHORTEST_KEPT_STEP = 0.6
# A row with no dual weight and at least this margin in every class sits out until the next check.
_SAFE_MARGIN = 1.1
_EPOCHS_BETWEEN_CHECKS = 10
_SWEEP_TOLERANCE = 0.01
_MAX_SWEEPS = 100


class BatchSolver:
    def __init__(self, design: Design, rng: np.random.Generator, threads: int) -> None:
        self.design, self.rng, self.threads = design, rng, threads
        self.sketch = Sketch.of(design, rng)

    def variance(self, sample_weight: np.ndarray) -> float:
        mean = np.average(self.sketch.factors[:, :-1], axis=0, weights=sample_weight)
        return float(np.average(self.design.squared_norms, weights=sample_weight) - mean @ mean)

    def scores(self, rows: np.ndarray, solution: Solution) -> np.ndarray:
        assert solution.weights is not None
        return (
            self.design.score(rows, solution.weights)[:, : len(solution.intercepts)]
            + solution.intercepts
        )

    def solve(
        self,
        problem: Problem,
        start: Solution | None,
        tol: float,
        max_epochs: int,
        on_epoch: Callable[[], None],
    ) -> Solution:
        ascent = _Ascent(self.design, self.sketch, problem, start, self.rng, self.threads)
        return ascent.solve(tol, max_epochs, on_epoch)


class _Ascent:
    def __init__(
        self,
        design: Design,
        sketch: Sketch,
        problem: Problem,
        start: Solution | None,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        self.design, self.sketch, self.problem = design, sketch, problem
        self.rng, self.threads = rng, threads
        self.objective = np.zeros(problem.classes)
        if start is None or start.weights is None:
            self.weights = design.zero_weights(problem.classes)
            self.intercepts = np.zeros(problem.classes)
            self.duals = np.zeros((design.n_rows, problem.classes), np.float32)
        else:
            self.weights, self.intercepts, self.duals = start.weights, start.intercepts, start.duals
            self.objective += self._dual_objective()
        # How far the true curvature has exceeded the sketch's residual lately.
        self.damping = np.ones(problem.classes)
        self.active = np.zeros(design.n_rows, bool)
        self.active[problem.rows] = True

    def solve(self, tol: float, max_epochs: int, on_epoch: Callable[[], None]) -> Solution:
        gap, since_check = np.inf, 0
        for epoch in range(1, max_epochs + 1):
            rows = self.rng.permutation(np.flatnonzero(self.active))
            # Each row's share of the gap is taken as the row is visited, which is nearly free.
            estimate = self._relative([self._step(np.sort(x)) for x in split(rows, BATCH_ROWS)])
            on_epoch()
            since_check += 1
            if estimate <= tol or since_check == _EPOCHS_BETWEEN_CHECKS or epoch == max_epochs:
                gap, since_check = self._check(), 0
                if gap <= tol:
                    break
        return Solution(self.weights, self.intercepts, self.duals, epoch, gap)

    def _dual_objective(self) -> np.ndarray:
        rows, classes = self.problem.rows, self.problem.classes
        alphas, costs = np.abs(self.duals[rows]), self.problem.signs_and_costs(rows)[1]
        squares = sum(np.einsum("pfc,pfc->pc", x, x).ravel()[:classes] for x in self.weights)
        return (alphas - alphas**2 / (4 * costs)).sum(axis=0) - (squares + self.intercepts**2) / 2

    def _relative(self, gaps: list[np.ndarray]) -> float:
        gap = np.sum(gaps, axis=0)
        return float(np.max(gap / np.maximum(self.objective + gap, 1e-300)))

    def _inspect(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the rows' signs, costs, margins and α = yβ, and their share of the duality gap."""
        problem = self.problem
        signs, costs = problem.signs_and_costs(rows)
        scores = self.design.score(rows, self.weights)[:, : problem.classes] + self.intercepts
        margins, alphas = signs * scores, signs * self.duals[rows]
        shortfall = 1 - margins
        gaps = costs * np.maximum(shortfall, 0) ** 2 + alphas * (alphas / (4 * costs) - shortfall)
        self.active[rows] = ((margins < _SAFE_MARGIN) | (alphas > 0)).any(axis=1)
        return signs, costs, margins, alphas, gaps.sum(axis=0)

    def _check(self) -> float:
        """Return the exact relative gap, and bring back the rows that should not sit out."""
        return self._relative(
            [self._inspect(x)[-1] for x in split(self.problem.rows, 2 * BATCH_ROWS)]
        )

    def _move(self, rows: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Change the rows' β, and return the squared norm of each class's change in w."""
        squares = self.design.add(rows, step, self.weights)
        total = step.sum(axis=0, dtype=np.float64)
        self.intercepts += total
        self.duals[rows] += step
        return squares + total**2

    def _step(self, rows: np.ndarray) -> np.ndarray:
        signs, costs, margins, alphas, gap = self._inspect(rows)
        own_curvature = 0.5 / costs
        gradient = signs * (margins - 1 + alphas * own_curvature)
        factors, residuals = self.sketch.factors[rows], self.sketch.residuals[rows]
        to_zero = -self.duals[rows]
        step = _core.solve_box(
            factors,
            self.sketch.factor_squares[rows],
            fill_panels(gradient),
            fill_panels(own_curvature + residuals[:, None] * self.damping, 1),
            fill_panels(np.where(signs > 0, to_zero, -np.inf)),
            fill_panels(np.where(signs > 0, np.inf, to_zero)),
            panel_shape(self.problem.classes)[1],
            _SWEEP_TOLERANCE,
            _MAX_SWEEPS,
            int(self.rng.integers(2**32)),
            self.threads,
        )[:, : self.problem.classes]

        squares = self._move(rows, step)
        step_squares = np.square(step, dtype=np.float64)
        rise = -np.einsum("ij,ij->j", gradient, step)
        curvature = squares + np.einsum("ij,ij->j", own_curvature, step_squares)
        overshot = rise < _SHORTEST_KEPT_STEP * curvature
        length = np.ones_like(rise)
        if overshot.any():
            length[overshot] = np.maximum(rise[overshot] / curvature[overshot], 0)
            self._move(rows, ((length - 1) * step).astype(np.float32))
        self.objective += length * (rise - length * curvature / 2)

        expected = residuals @ step_squares
        measured = squares - np.square(factors.T @ step).sum(axis=0)
        informative = expected > 1e-3 * curvature
        ratio = np.clip(measured[informative] / expected[informative], 1, 1e4)
        self.damping[informative] += 0.5 * (ratio - self.damping[informative])
        return gap
