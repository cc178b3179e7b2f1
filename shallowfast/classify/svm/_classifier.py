"""The estimator: networks, then a linear SVM."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from shallowfast._base.decision import ScoringClassifier
from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._base.network import forget_fit
from shallowfast._base.sources import (
    apply_in_batches,
    check_samples,
    count_samples,
    fetch_samples,
    fit_network,
    make_source,
    take_samples,
)
from shallowfast._data.folds import assign_folds
from shallowfast._data.labels import check_class_weight, check_labels, check_sample_weight
from shallowfast._linalg.matrices import Matrix, RecomputedMatrix
from shallowfast._support.checks import check_choice, check_integer, check_number, make_rng
from shallowfast._support.progress import progress
from shallowfast._support.runtime import serial_blas, thread_count
from shallowfast.classify.svm._batches import BatchSolver
from shallowfast.classify.svm._cost import Trial, Verdict, cross_validate, rule_of_thumb
from shallowfast.classify.svm._design import Design
from shallowfast.classify.svm._gram import GramSolver
from shallowfast.classify.svm._plan import Plan
from shallowfast.classify.svm._problem import Problem, Solution, Solver
from shallowfast.models import GramModel, WeightModel

_VALIDATION_TOL = 0.02
_CV_FOLDS, _CV_MULTIPLES = 3, (1 / 30, 1 / 10, 1 / 3, 1, 3, 10)


class ShallowClassifier(ScoringClassifier, Estimator):
    """A linear SVM on a network's features, which are never stored whole.

    It solves the problem of scikit-learn's ``LinearSVC`` (squared hinge, one against the rest, a
    penalised intercept) on each network's features divided by their root-mean-square norm.

    Parameters
    ----------
    net : network, list of networks or None
        Cloned and fitted, unless wrapped in ``FrozenEstimator``. The features of a list are
        concatenated. Any scikit-learn transformer will do. With None, ``X`` is the features.
    C : float, "auto" or "cv", default="auto"
        The cost of errors. ``"auto"`` is a rule of thumb, and ``"cv"`` cross-validates around it.
    flip : bool, default=False
        Train on mirror images too, and average the scores of an image and its mirror image.
    class_weight : dict or "balanced", optional
        As in ``LinearSVC``.
    tol : float, default=0.01
        Stop when each class's duality gap is at most this share of its objective.
    max_iter : int, default=1000
        The most passes over the data. Stopping here warns.
    cache_size : float, default=4
        The most gigabytes of codes or features to keep while training, memory allowing. Beyond
        that they are computed again for each batch, which takes two to four times as long.
    random_state : int, RandomState or None, default=0
        Seeds the order of the samples.
    n_jobs : int, optional
        Threads, also for the networks. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    nets_ : list
        The fitted networks.
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
        Weights of the features as ``transform`` returns them. Built on each access.
    intercept_ : array of shape (n_classes,), or (1,)
    scales_ : array of shape (n_networks,)
        The root-mean-square norm of each network's training features.
    C_ : float
    n_iter_ : int
    duality_gap_ : float
        The largest over the classes, as a share of the objective.
    """

    def __init__(
        self,
        net: Any = None,
        C: float | str = "auto",
        flip: bool = False,
        *,
        class_weight: Any = None,
        tol: float = 0.01,
        max_iter: int = 1000,
        cache_size: float = 4.0,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.net = net
        self.C = C
        self.flip = flip
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None
    ) -> "ShallowClassifier":
        """Fit the networks, then the SVM.

        Parameters
        ----------
        X : images, or with ``net=None`` a dense or sparse matrix
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional
            Multiplies each sample's cost. Samples of weight 0 are left out, also by the networks.
        X_unlabeled : images, optional
            Passed on to the networks.
        """
        self._fit(X, y, sample_weight, X_unlabeled, None)
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, X_unlabeled: Any, trial: Trial | None
    ) -> Verdict | None:
        """Fit, and return the outcome of the cross-validation, if there was one."""
        networks = self._check_parameters()
        forget_fit(self)
        X = check_samples(self, X, reset=True)
        classes, labels = check_labels(y, count_samples(X), type(self).__name__)
        weights = check_sample_weight(sample_weight, len(labels))
        if not weights.all():
            kept = np.flatnonzero(weights)
            X, weights = take_samples(X, kept), weights[kept]
            classes, labels = check_labels(classes[labels[kept]], len(kept), type(self).__name__)
        class_weights = check_class_weight(self.class_weight, classes, labels, weights)

        self.nets_ = [fit_network(net, X, classes[labels], X_unlabeled, self) for net in networks]
        self.classes_ = classes
        n_rows = len(labels) * (2 if self.flip else 1)
        problem = Problem.one_against_the_rest(labels, weights, class_weights, n_rows)
        plan, matrices = self._plan(X, problem.classes)
        design = Design.at_unit_scale(matrices, np.resize(weights, n_rows))
        with serial_blas():
            return self._fit_svm(plan, design, problem, labels, weights, trial)

    def _plan(self, X: Any, classes: int) -> tuple[Plan, list[Matrix]]:
        sources = [make_source(net, X, self.n_jobs, bool(self.flip)) for net in self.nets_]
        plan = Plan.make(sources, classes, 1e9 * self.cache_size)
        matrices = plan.matrices(self.verbose)
        # Recomputing from a Dask array would read all its blocks again for every shuffled batch.
        recomputes = any(isinstance(matrix, RecomputedMatrix) for matrix in matrices)
        if recomputes and (local := fetch_samples(X)) is not X:
            matrices.clear()
            return self._plan(local, classes)
        return plan, matrices

    def _fit_svm(
        self,
        plan: Plan,
        design: Design,
        problem: Problem,
        labels: np.ndarray,
        weights: np.ndarray,
        trial: Trial | None,
    ) -> Verdict | None:
        threads = thread_count(self.n_jobs)
        rng = make_rng(self.random_state)
        with progress("Training", None, self.verbose) as advance:
            solver: Solver = (GramSolver if plan.solves_gram else BatchSolver)(design, rng, threads)

            def solve(
                problem: Problem,
                start: Solution | None,
                tol: float = max(self.tol, _VALIDATION_TOL),
            ) -> Solution:
                return solver.solve(problem, start, tol, self.max_iter, lambda: advance(1))

            if isinstance(self.C, str):
                least = max(getattr(x, "_least_auto_cost", 1.0) for x in (self, *self.nets_))
                cost = rule_of_thumb(solver, np.resize(weights, design.n_rows), least)
            else:
                cost = float(self.C)
            if self.C == "cv":
                trial = Trial(
                    assign_folds(labels, np.arange(len(labels)), _CV_FOLDS, rng), _CV_MULTIPLES
                )
            verdict = None
            if trial is not None:
                verdict = cross_validate(
                    solver, problem.scaled(cost), labels, weights, trial, solve
                )
                cost *= verdict.multiple
            solution = solve(problem.scaled(cost), verdict.last if verdict else None, self.tol)
        if not solution.gap <= self.tol:
            warnings.warn(
                f"The SVM stopped after {solution.epochs} passes with a duality gap of "
                f"{solution.gap:.2g}, above tol={self.tol}. Raise max_iter or tol, or lower C.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.C_, self.scales_ = cost, np.array(design.scales)
        self.n_iter_, self.duality_gap_ = solution.epochs, solution.gap
        self.intercept_ = solution.intercepts
        self.models_ = _make_models(plan, design, solution)
        return verdict

    def _scores(self, X: Any) -> np.ndarray:
        require_fitted(self, "models_")
        X = check_samples(self, X, reset=False)
        classes = len(self.intercept_)
        total = self.intercept_
        for net, model in zip(self.nets_, self.models_, strict=True):
            source = make_source(net, X, self.n_jobs, bool(self.flip))
            scores = apply_in_batches(model.score, source, self.verbose)[:, :classes]
            total = total + (scores.reshape(2, -1, classes).mean(axis=0) if self.flip else scores)
        return total

    @property
    def coef_(self) -> np.ndarray:
        require_fitted(self, "models_")
        return np.hstack([model.coefficients(len(self.intercept_)) for model in self.models_])

    def _check_parameters(self) -> list[Any]:
        if isinstance(self.C, str):
            check_choice("C, if not a number,", self.C, ("auto", "cv"))
        else:
            check_number("C", self.C, positive=True)
        check_number("tol", self.tol, positive=True)
        check_number("cache_size", self.cache_size, positive=True)
        check_integer("max_iter", self.max_iter)
        if check_choice("flip", self.flip, (False, True)) and self.net is None:
            raise ValueError("flip=True needs images and a network, but net is None.")
        if self.net is None:
            return [None]
        networks = list(self.net) if isinstance(self.net, list | tuple) else [self.net]
        if not networks or not all(hasattr(net, "transform") for net in networks):
            raise ValueError(f"net must be a network, a list of them or None, not {self.net!r}.")
        return networks

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def _parts(self) -> list[BaseEstimator]:
        return [] if self.net is None else getattr(self, "nets_", None) or self._check_parameters()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.input_tags.three_d_array = self.net is not None
        return tags


def _make_models(plan: Plan, design: Design, solution: Solution) -> list[Any]:
    """Return one model a network, for its features before scaling."""
    if plan.keeps_features:
        return [
            GramModel(matrix.stored().copy(), solution.duals.astype(np.float64) / scale**2)
            for matrix, scale in zip(design.matrices, design.scales, strict=True)
        ]
    weights = solution.weights
    if weights is None:
        weights = design.weights_from(np.arange(design.n_rows), solution.duals)
    return [
        WeightModel(np.divide(x, scale, out=x))
        for x, scale in zip(weights, design.scales, strict=True)
    ]
