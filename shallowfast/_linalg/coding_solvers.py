"""Solvers for a CodingProblem, on one thread. Each improves codes in place and returns outcomes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from shallowfast import _core
from shallowfast._linalg import _active_set
from shallowfast._linalg._active_set import OUT_OF_ROUNDS, SOLVED, TOO_DENSE
from shallowfast._linalg.coding_problem import CodingProblem
from shallowfast._support.tasks import checkpoint

_RELAXATION = 1.5
_STEPS_BETWEEN_GAPS = 10
_NEW_ATOMS = 96  # the minimum growth of a working set


def solve(
    problem: CodingProblem, tol: float, max_iter: int, solver: str = "auto"
) -> tuple[np.ndarray, int]:
    """Return the codes, and the number of signals that did not converge."""
    codes = np.zeros_like(problem.targets)
    if solver == "shrinkage":
        outcomes = _shrinkage(problem, codes, tol, max_iter)
    else:
        max_support = _break_even_support(problem) if solver == "auto" else codes.shape[1]
        outcomes = _active_sets(problem, codes, tol, max_iter, max_support)
        if len(rest := np.flatnonzero(outcomes == TOO_DENSE)):
            started = codes[rest]
            outcomes[rest] = _shrinkage(problem.on_rows(rest), started, tol, max_iter)
            codes[rest] = started
    return codes, int(np.count_nonzero(outcomes != SOLVED))


def _break_even_support(problem: CodingProblem) -> int:
    """An active set costs the cube of the support; with a ridge, shrinkage has a fixed cost."""
    n_atoms, n_features = problem.atoms.shape
    if problem.ridge == 0 or problem.links is not None:
        return n_atoms
    steps = 20 + 4 * np.sqrt(float(problem.norms @ problem.norms) / problem.ridge)
    multiply_adds = steps * n_atoms * (min(n_atoms, 2 * n_features) + 50)
    return int(min(np.cbrt(multiply_adds / 16), n_atoms))


def _active_sets(
    problem: CodingProblem, codes: np.ndarray, tol: float, max_iter: int, max_support: int
) -> np.ndarray:
    if problem.gram is None:
        return _working_sets(problem, codes, tol, max_iter, max_support)
    if problem.links is not None:
        return _sweeps(problem, codes, tol, max_iter)
    return _pivot(problem, codes, problem.degrees, None, tol, max_iter, max_support)


def _pivot(
    p: CodingProblem, codes: np.ndarray, stiffness: np.ndarray, pulls: Any, *stopping: Any
) -> np.ndarray:
    data = p.gram, p.norms, p.targets, p.energies, p.weights, p.alpha, p.ridge + stiffness
    return _active_set.solve(*data, codes, pulls, p.precision, *stopping)


def _sweeps(problem: CodingProblem, codes: np.ndarray, tol: float, max_iter: int) -> np.ndarray:
    """Successive over-relaxation on linked rows: given its neighbours, each is an elastic net.

    The graph term is replaced by its tangent plus a quadratic that is too shallow by the factor of
    relaxation. Below a factor of 2, every step still lowers the objective.
    """

    def sweep(part: CodingProblem, state: list[np.ndarray], count: int) -> None:
        stiffness = part.degrees / _RELAXATION
        pulls = part.links + sp.diags_array(stiffness - part.degrees, format="csr")
        for _ in range(count):
            _pivot(part, state[0], stiffness, pulls, 0, 1, codes.shape[1])

    return _until_solved(problem, codes, [], sweep, tol, max_iter)


def _until_solved(
    problem: CodingProblem,
    codes: np.ndarray,
    extra_state: list[np.ndarray],
    advance: Callable[[CodingProblem, list[np.ndarray], int], None],
    tol: float,
    max_iter: int,
) -> np.ndarray:
    """Advance a few steps at a time. Rows leave the batch, with their state, as they converge."""
    rows, state = np.arange(len(codes)), [codes.copy(), *extra_state]
    for done in range(0, max_iter, _STEPS_BETWEEN_GAPS):
        advance(problem, state, min(_STEPS_BETWEEN_GAPS, max_iter - done))
        codes[rows] = state[0]
        left = np.flatnonzero(~problem.is_solved(state[0], problem.descent(state[0]), tol))
        if len(left) < len(rows):
            rows, state, problem = rows[left], [a[left] for a in state], problem.on_rows(left)
        if len(rows) == 0:
            break
    outcomes = np.full(len(codes), SOLVED)
    outcomes[rows] = OUT_OF_ROUNDS
    return outcomes


def _working_sets(
    problem: CodingProblem, codes: np.ndarray, tol: float, max_iter: int, max_support: int
) -> np.ndarray:
    """Do without the whole Gram matrix: solve on the likeliest atoms, then look for others."""
    outcomes = np.full(len(codes), OUT_OF_ROUNDS)
    rows, descent = np.arange(len(codes)), problem.targets
    for _ in range(max_iter):
        excess = np.abs(descent) - problem.alpha * problem.on_rows(rows).weights
        used = codes[rows] != 0
        excess[used] = -np.inf
        if problem.links is None:
            blocks, count = np.arange(len(rows))[:, None], used.sum(axis=1).max() + _NEW_ATOMS
        else:  # linked signals share one working set
            blocks, count = np.arange(len(rows))[None], 4 + _NEW_ATOMS // len(rows)
        count = min(count, codes.shape[1])
        np.put_along_axis(used, np.argpartition(excess, -count)[:, -count:], True, axis=1)
        for block in blocks:
            checkpoint()
            members, chosen = rows[block], np.flatnonzero(used[block].any(axis=0))
            part, local = problem.on_rows(members).on_atoms(chosen), codes[np.ix_(members, chosen)]
            outcomes[members] = _active_sets(part, local, tol / 4, max_iter, max_support)
            codes[np.ix_(members, chosen)] = local
        if len(rows := rows[outcomes[rows] == SOLVED]) == 0:
            break
        part = problem.on_rows(rows)
        descent = part.descent(codes[rows])
        unsolved = ~part.is_solved(codes[rows], descent, tol)
        rows, descent = rows[unsolved], descent[unsolved]
        outcomes[rows] = OUT_OF_ROUNDS
        if len(rows) == 0:
            break
    return outcomes


def _shrinkage(problem: CodingProblem, codes: np.ndarray, tol: float, max_iter: int) -> np.ndarray:
    """FISTA with restarts."""
    step = 1 / (_largest_eigenvalue(problem) + 2 * problem.degrees.max() or 1)

    def shrink(part: CodingProblem, state: list[np.ndarray], count: int) -> None:
        current, ahead, ages = state
        penalty = part.weights, step, part.alpha, part.ridge
        for _ in range(count):
            checkpoint()
            _core.shrink_step(current, ahead, ages, part.descent(ahead), *penalty)

    momentum = [codes.copy(), np.zeros(len(codes), codes.dtype)]
    return _until_solved(problem, codes, momentum, shrink, tol, max_iter)


def _largest_eigenvalue(problem: CodingProblem) -> float:
    """Estimate the Gram matrix's norm from above, by power iteration and a margin."""
    dtype = problem.targets.dtype
    vector = np.random.default_rng(0).standard_normal((1, len(problem.norms))).astype(dtype)
    for _ in range(20):
        vector = problem.times_gram(vector)
        if (norm := float(np.linalg.norm(vector.astype(np.float64)))) == 0:
            return 0.0
        vector /= norm
    return 1.1 * norm


def warn_if_unsolved(unsolved: int, total: int) -> None:
    if unsolved:
        warn_of_no_convergence(f"The lasso did not converge for {unsolved} of {total} signals.")


def warn_of_no_convergence(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import

    warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, stacklevel=3)
