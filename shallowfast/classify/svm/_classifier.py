"""The estimator: networks, then a linear SVM."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from shallowfast._base.decision import ModelClassifier
from shallowfast._base.estimator import all_or_nothing, require_fitted
from shallowfast._base.sources import RawSamples, check_samples, features_of, fit_networks
from shallowfast._data.folds import assign_folds
from shallowfast._data.labels import check_class_weight, check_labels, check_sample_weight
from shallowfast._linalg.matrices import Matrix, RecomputedMatrix
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import (
    check_choice,
    check_integer,
    check_number,
    is_sequence,
    make_rng,
)
from shallowfast._support.progress import progress
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ClassWeight, ImagesLike, SamplesLike, Seed
from shallowfast.classify.svm._batches import BatchSolver
from shallowfast.classify.svm._cost import CVPlan, CVResult, cross_validate, rule_of_thumb
from shallowfast.classify.svm._design import Design
from shallowfast.classify.svm._gram import GramSolver
from shallowfast.classify.svm._plan import Plan, Source
from shallowfast.classify.svm._problem import Problem, Solution, Solver
from shallowfast.models import (
    DualWeights,
    Features,
    LinearClassifier,
    PanelWeights,
    Samples,
    Weights,
)

_VALIDATION_TOL = 0.02
_CV_FOLDS, _CV_MULTIPLES = 3, (1 / 30, 1 / 10, 1 / 3, 1, 3, 10)


class ShallowClassifier(ModelClassifier):
    """A linear SVM on a network's features.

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
    net_weights : sequence of float, optional
        Multiplies each network's features, after that division.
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
    scales_ : array of shape (n_networks,)
        The root-mean-square norm of each network's training features, over its weight.
    C_ : float
    n_iter_ : int
    duality_gap_ : float
        The largest over the classes, as a share of the objective.
    """

    model_: LinearClassifier
    nets_: list[BaseEstimator | None]
    scales_: np.ndarray
    C_: float
    n_iter_: int
    duality_gap_: float

    def __init__(
        self,
        net: BaseEstimator | Sequence[BaseEstimator] | None = None,
        C: float | Literal["auto", "cv"] = "auto",
        flip: bool = False,
        *,
        net_weights: Sequence[float] | None = None,
        class_weight: ClassWeight = None,
        tol: float = 0.01,
        max_iter: int = 1000,
        cache_size: float = 4.0,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.net = net
        self.C = C
        self.flip = flip
        self.net_weights = net_weights
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: SamplesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_unlabeled: ImagesLike | None = None,
    ) -> Self:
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
        train(self, X, y, sample_weight=sample_weight, X_unlabeled=X_unlabeled)
        return self

    def _check_input(self, X: Any) -> Any:
        require_fitted(self)
        return check_samples(self, X, reset=False)

    @property
    def coef_(self) -> np.ndarray:
        """The read-only weights of the features as ``transform`` returns them.

        The shape is ``(n_classes, n_features)``, or ``(1, n_features)`` for two classes. It is
        built on each access.
        """
        require_fitted(self)
        weights = np.hstack([x.coefficients(self.model_.n_scores) for x in self.model_.weights])
        weights.flags.writeable = False
        return weights

    @property
    def intercept_(self) -> np.ndarray:
        """The read-only intercepts, of shape ``(n_classes,)``, or ``(1,)`` for two classes."""
        return self.model_.intercept

    def _networks(self) -> list[Any]:
        if self.net is None:
            return [None]
        networks = list(self.net) if isinstance(self.net, list | tuple) else [self.net]
        if not networks or not all(hasattr(net, "transform") for net in networks):
            raise ValueError(f"net must be a network, a list of them or None, not {self.net!r}.")
        return networks

    def _net_weights(self) -> list[float]:
        count, given = len(self._networks()), self.net_weights
        if given is None:
            return [1.0] * count
        if not is_sequence(given) or len(given) != count:
            raise ValueError(f"net_weights must be {count} number(s), one per network: {given!r}.")
        return [check_number("net_weights", x, positive=True) for x in given]

    def _parts(self) -> list[BaseEstimator]:
        return [net for net in getattr(self, "nets_", None) or self._networks() if net is not None]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.net is None
        tags.input_tags.three_d_array = self.net is not None
        return tags


def check_cost(C: Any) -> None:
    if isinstance(C, str):
        check_choice("C, if not a number,", C, ("auto", "cv"))
    else:
        check_number("C", C, positive=True)


@all_or_nothing
def train(
    svm: ShallowClassifier,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    X_unlabeled: Any = None,
    cv: CVPlan | None = None,
    min_auto_cost: float = 1.0,
) -> CVResult | None:
    """Fit the classifier, and return the outcome of its cross-validation, if it had one.

    ``cv`` replaces the plan of ``C="cv"``, and ``min_auto_cost`` raises the lower limit of the
    rule for C.
    """
    check_cost(svm.C)
    check_number("tol", svm.tol, positive=True)
    check_number("cache_size", svm.cache_size, positive=True)
    check_integer("max_iter", svm.max_iter)
    if check_choice("flip", svm.flip, (False, True)) and svm.net is None:
        raise ValueError("flip=True needs images and a network, but net is None.")
    net_weights = svm._net_weights()
    given = RawSamples(check_samples(svm, X, reset=True))
    classes, labels = check_labels(y, len(given), type(svm).__name__)
    weights = check_sample_weight(sample_weight, len(labels))
    if not weights.all():
        kept = np.flatnonzero(weights)
        given, weights = given.take(kept), weights[kept]
        classes, labels = check_labels(classes[labels[kept]], len(kept), type(svm).__name__)
    class_weights = check_class_weight(svm.class_weight, classes, labels, weights)

    svm.nets_ = fit_networks(svm, svm._networks(), given.X, classes[labels], X_unlabeled)
    features = tuple(features_of(net, vars(svm).get("n_features_in_")) for net in svm.nets_)
    n_rows = len(labels) * (2 if svm.flip else 1)
    problem = Problem.one_against_the_rest(labels, weights, class_weights, n_rows)
    plan, matrices = _plan(svm, features, [x.read(given.X) for x in features], problem.classes)
    design = Design.at_unit_scale(matrices, np.resize(weights, n_rows), net_weights)
    min_auto_cost = max(min_auto_cost, *(x.min_auto_cost for x in features))
    rng = make_rng(svm.random_state)
    with serial_blas(), progress("Training", None, svm.verbose) as advance:
        kind = GramSolver if plan.solves_gram else BatchSolver
        solver: Solver = kind(design, rng, thread_count(svm.n_jobs))

        def solve(
            problem: Problem, start: Solution | None, tol: float = max(svm.tol, _VALIDATION_TOL)
        ) -> Solution:
            return solver.solve(problem, start, tol, svm.max_iter, lambda: advance(1))

        if isinstance(svm.C, str):
            cost = rule_of_thumb(solver, np.resize(weights, n_rows), min_auto_cost)
        else:
            cost = float(svm.C)
        if cv is None and svm.C == "cv":
            cv = CVPlan(assign_folds(labels, np.arange(len(labels)), _CV_FOLDS, rng), _CV_MULTIPLES)
        result = None
        if cv is not None:
            costs = weights * class_weights[labels]
            result = cross_validate(solver, problem.scaled(cost), labels, costs, cv, solve)
            cost *= result.multiple
        solution = solve(problem.scaled(cost), result.last if result else None, svm.tol)
        maps = _linear_maps(plan, design, solution)
    if not solution.gap <= svm.tol:
        warnings.warn(
            f"The SVM stopped after {solution.epochs} passes with a duality gap of "
            f"{solution.gap:.2g}, above tol={svm.tol}. Raise max_iter or tol, or lower C.",
            ConvergenceWarning,
            stacklevel=4,
        )
    svm.C_, svm.scales_ = cost, np.array(design.scales)
    svm.n_iter_, svm.duality_gap_ = solution.epochs, solution.gap
    svm.model_ = LinearClassifier(classes, features, maps, solution.intercepts, bool(svm.flip))
    return result


def _plan(
    svm: ShallowClassifier, features: tuple[Features, ...], inputs: list[Samples], n_scores: int
) -> tuple[Plan, list[Matrix]]:
    threads = thread_count(svm.n_jobs)
    sources = [
        Source(own, samples + samples.mirrored() if svm.flip else samples, threads)
        for own, samples in zip(features, inputs, strict=True)
    ]
    plan = Plan.make(sources, n_scores, 1e9 * svm.cache_size)
    matrices = plan.matrices(svm.verbose)
    # Recomputing from a Dask array would read all its blocks again for every shuffled batch.
    recomputes = any(isinstance(matrix, RecomputedMatrix) for matrix in matrices)
    if recomputes and (local := [x.fetched() for x in inputs])[0] is not inputs[0]:
        matrices.clear()
        return _plan(svm, features, local, n_scores)
    return plan, matrices


def _linear_maps(plan: Plan, design: Design, solution: Solution) -> tuple[Weights, ...]:
    """Return each network's weights, for its features before scaling."""
    if plan.keeps_features:
        return tuple(
            DualWeights.of(matrix, solution.duals.astype(np.float64) / scale**2)
            for matrix, scale in zip(design.matrices, design.scales, strict=True)
        )
    weights = solution.weights
    if weights is None:
        weights = design.weights_from(np.arange(design.n_rows), solution.duals)
    return tuple(
        PanelWeights(np.divide(x, scale, out=x))
        for x, scale in zip(weights, design.scales, strict=True)
    )
