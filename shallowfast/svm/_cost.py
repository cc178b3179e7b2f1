"""Choosing C: by a rule, or by cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shallowfast._decision import best_classes
from shallowfast._matrices import split
from shallowfast.svm._problem import Problem, Solution, Solver

_FOLDS = 3
# Multiples of the rule's C. The first wins a tie.
_CANDIDATES = (1, 1 / 3, 3, 1 / 10, 1 / 30, 10)


def rule_of_thumb(solver: Solver, sample_weight: np.ndarray, least: float) -> float:
    """Return a C that is larger for few samples, and for features that all samples mostly share."""
    scarcity = np.clip(20000 / sample_weight.sum(), least, 30)
    return float(scarcity / max(solver.variance(sample_weight), 0.03))


def cross_validate(
    solver: Solver,
    problem: Problem,
    labels: np.ndarray,
    sample_weight: np.ndarray,
    solve: Callable[[Problem], Solution],
    rng: np.random.Generator,
) -> float:
    """Return the multiple of the problem's costs that is right most often on held-out folds.

    ``labels`` and ``sample_weight`` are those of the samples. Mirror images stay with theirs.
    """
    n_samples = len(labels)
    shuffled = rng.permutation(n_samples)
    folds = np.empty(n_samples, int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(n_samples) % _FOLDS
    row_folds = np.resize(folds, len(problem.rows))
    correct = np.zeros(len(_CANDIDATES))
    for fold in np.unique(folds):
        held_out, training = np.flatnonzero(folds == fold), np.flatnonzero(row_folds != fold)
        for index, multiple in enumerate(_CANDIDATES):
            solution = solve(replace(problem.scaled(multiple), rows=training))
            for rows in split(held_out, 2048):
                copies = range(0, len(problem.rows), n_samples)
                scores = np.mean([solver.scores(rows + x, solution) for x in copies], axis=0)
                correct[index] += sample_weight[rows] @ (best_classes(scores) == labels[rows])
    return _CANDIDATES[int(np.argmax(correct))]
