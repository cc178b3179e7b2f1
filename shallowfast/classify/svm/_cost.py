"""Choosing C: by a rule, or by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shallowfast._support.ranges import split
from shallowfast.classify.svm._problem import Problem, Solution, Solver
from shallowfast.models import best_classes

Solve = Callable[[Problem, Solution | None], Solution]


def rule_of_thumb(solver: Solver, sample_weight: np.ndarray, minimum: float) -> float:
    """Return a C that is larger for few samples, and for features that all samples mostly share."""
    scarcity = np.clip(20000 / sample_weight.sum(), minimum, 30)
    return float(scarcity / max(solver.variance(sample_weight), 0.03))


@dataclass(frozen=True)
class CVPlan:
    """A plan of cross-validation."""

    folds: np.ndarray  # each sample's; those with a negative one are never held out
    multiples: tuple[float, ...]  # of the rule's C, ascending, with 1 among them
    # The standard errors by which another multiple must beat the rule.
    min_standard_errors: float = 0.0


@dataclass(frozen=True)
class CVResult:
    """The best multiple of the rule's C, and the held-out scores under it."""

    multiple: float
    rows: np.ndarray  # the samples that were held out
    scores: np.ndarray  # theirs, under that multiple
    last: Solution | None  # a warm start for the whole problem


def cross_validate(
    solver: Solver,
    problem: Problem,
    labels: np.ndarray,
    sample_weight: np.ndarray,
    cv: CVPlan,
    solve: Solve,
) -> CVResult:
    """Find the multiple of the problem's costs that is right most often on held-out folds.

    ``labels`` and ``sample_weight`` are those of the samples. Mirror images stay with theirs.
    """
    rows, solution = np.flatnonzero(cv.folds >= 0), None
    row_folds, copies = np.resize(cv.folds, len(problem.rows)), problem.rows[:: len(labels)]
    scores = np.empty((len(cv.multiples), len(rows), problem.classes), np.float32)
    for fold in np.unique(cv.folds[rows]):
        training, solution = np.flatnonzero(row_folds != fold), None
        for own, multiple in zip(scores, cv.multiples, strict=True):
            solution = solve(replace(problem.scaled(multiple), rows=training), solution)
            for at in split(np.flatnonzero(cv.folds[rows] == fold), 2048):
                own[at] = np.mean([solver.scores(rows[at] + x, solution) for x in copies], axis=0)
    correct = np.array([sample_weight[rows] * (best_classes(x) == labels[rows]) for x in scores])
    gains = correct - correct[cv.multiples.index(1)]
    adjusted_gains = gains.sum(axis=1) - cv.min_standard_errors * np.linalg.norm(gains, axis=1)
    best = np.lexsort([np.abs(np.log(cv.multiples)), -adjusted_gains])[0]
    return CVResult(cv.multiples[best], rows, scores[best], solution)
