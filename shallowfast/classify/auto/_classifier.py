"""The estimator: a search, then a `ShallowClassifier` whose held-out scores calibrate it."""

import math
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from shallowfast._base.decision import ScoringClassifier, best_classes
from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._base.network import forget_fit, read_images
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.folds import NEVER_HELD, assign_folds
from shallowfast._data.groups import find_groups
from shallowfast._data.labels import check_labels
from shallowfast._support.checks import check_choice, make_rng
from shallowfast._support.progress import progress
from shallowfast._support.ranges import even_slices
from shallowfast._support.runtime import allocate, serial_blas, thread_count, with_jobs
from shallowfast._support.tasks import map_tasks
from shallowfast.classify.auto._calibration import all_classes, calibrate
from shallowfast.classify.auto._efforts import EFFORTS, Effort, describe
from shallowfast.classify.auto._search import choose
from shallowfast.classify.svm import ShallowClassifier, Trial

_FOLDS = 10
# Folds are held out until they have had so many images, and none need be larger than the most.
_LEAST_HELD, _MOST_HELD = 1000, 4000
_TOL = 0.03


class AutoClassifier(ScoringClassifier, TransformerMixin, Estimator):
    """An image classifier that chooses its own networks and settings, by validation.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        More effort compares more candidates, and combines more and wider networks.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    best_estimator_ : ShallowClassifier
        What was chosen, fitted on all the images.
    classes_ : array of shape (n_classes,)
    estimated_accuracy_ : float
        On held-out images, less the optimism of having chosen on them. NaN if no class has two
        groups of images.
    n_held_out_, n_compared_ : int
        The images behind that estimate, and the candidates behind the choice.
    unvalidated_classes_ : array
        The classes of which no image was held out, so that the estimate says nothing of them.
    gain_, offsets_ : float and array
        ``decision_function`` is the SVM's scores times the gain, plus the offsets.
    """

    def __init__(
        self,
        effort: str = "balanced",
        *,
        image_shape: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.image_shape = image_shape
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None, X_unlabeled: Any = None) -> "AutoClassifier":
        """Choose, train and calibrate.

        Parameters
        ----------
        X : array of shape (n, H, W) or (n, H, W, channels), or a list of images of any sizes
        y : array of shape (n,)
        groups : array of shape (n,), optional
            Images of one group, such as shots of one part, are validated together. So are copies.
        X_unlabeled : images, optional
            Further images for the filters to learn from.
        """
        effort = EFFORTS[check_choice("effort", self.effort, EFFORTS)]
        rng, threads = make_rng(self.random_state), thread_count(self.n_jobs)
        forget_fit(self)
        images = read_images(self, X, reset=True)
        classes, labels = check_labels(y, len(images), type(self).__name__)
        groups = find_groups(images, groups)
        with serial_blas(), progress("Comparing networks", None, self.verbose) as advance:
            choice = choose(images, labels, groups, effort, rng, threads, advance)

        cells = sum(candidate.grid**2 for candidate in choice.candidates)
        order = effort.order_for(len(images), len(classes), cells)
        networks = [
            candidate.network(
                order, image_shape=self.image_shape, random_state=int(rng.integers(2**31))
            )
            for candidate in choice.candidates
        ]
        model = ShallowClassifier(
            networks,
            tol=_TOL,
            cache_size=1.1 * effort.feature_bytes / 1e9,
            random_state=int(rng.integers(2**31)),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        trial = _plan_trial(labels, groups, effort, rng)
        verdict = model._fit(images, classes[labels], None, X_unlabeled, trial)
        assert verdict is not None
        held = labels[verdict.rows]
        with serial_blas():
            self.gain_, self.offsets_ = calibrate(verdict.scores, held, np.bincount(labels))
        correct = best_classes(self.gain_ * verdict.scores + self.offsets_) == held
        self.estimated_accuracy_ = (
            max(float(correct.mean()) - choice.optimism, 0.0) if len(held) else math.nan
        )
        self.classes_, self.n_held_out_, self.n_compared_ = classes, len(held), choice.n_compared
        self.unvalidated_classes_ = np.delete(classes, held)
        self.best_estimator_ = model.set_params(C=model.C_, n_jobs=None, verbose=False)
        return self

    def _scores(self, X: Any) -> np.ndarray:
        require_fitted(self, "best_estimator_")
        images = read_images(self, X, reset=False)
        model = with_jobs(self.best_estimator_, thread_count(self.n_jobs))
        model.verbose = self.verbose
        return self.gain_ * model._scores(images) + self.offsets_

    @blockwise
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities of shape ``(n, n_classes)``."""
        return special.softmax(all_classes(self._scores(X)), axis=1)

    @blockwise
    def transform(self, X: Any) -> np.ndarray:
        """Return the chosen networks' float32 features, side by side."""
        require_fitted(self, "best_estimator_")
        images = read_images(self, X, reset=False)
        parts = [
            with_jobs(net, self.n_jobs).transform(images) for net in self.best_estimator_.nets_
        ]
        return parts[0] if len(parts) == 1 else _side_by_side(parts, thread_count(self.n_jobs))

    def _choices(self) -> list[str]:
        return [describe(net) for net in self.best_estimator_.nets_]

    def _caveats(self) -> list[str]:
        caveats, missed = [], self.unvalidated_classes_.tolist()
        if missed and self.n_held_out_:
            names = ", ".join(map(str, missed[:5])) + (", …" if len(missed) > 5 else "")
            caveats.append(f"The estimate leaves out {len(missed):,} class(es): {names}.")
        if 0 < self.n_held_out_ < min(4 * (len(self.classes_) - len(missed)), _LEAST_HELD):
            caveats.append("With so few images a class, the estimate is likely to be too low.")
        return caveats

    def report(self) -> str:
        """Return what was chosen and how well it is expected to do, in a few lines."""
        require_fitted(self, "best_estimator_")
        choices = [f"  {line}" for line in self._choices()]
        if not self.n_held_out_:
            return "\n".join(
                ["No class has two distinct images or groups to validate on. By default:", *choices]
            )
        cost = self.best_estimator_.C_
        chosen = f"Compared {self.n_compared_} candidates, and chose C={cost:.3g} on:"
        estimate = f"{self.estimated_accuracy_:.1%}, from {self.n_held_out_:,} held-out images"
        return "\n".join([chosen, *choices, f"Estimated accuracy: {estimate}.", *self._caveats()])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def _parts(self) -> list[BaseEstimator]:
        return [self.best_estimator_] if hasattr(self, "best_estimator_") else []

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _side_by_side(parts: list[np.ndarray], threads: int) -> np.ndarray:
    joined = allocate((len(parts[0]), sum(x.shape[1] for x in parts)), np.float32, "The features")

    def join(rows: slice) -> None:
        np.concatenate([x[rows] for x in parts], axis=1, out=joined[rows])

    map_tasks(join, even_slices(len(joined), 2**21 // joined.shape[1]), threads)
    return joined


def _plan_trial(
    labels: np.ndarray, groups: np.ndarray, effort: Effort, rng: np.random.Generator
) -> Trial:
    count = max(_FOLDS if len(labels) <= _LEAST_HELD else _FOLDS // 2, len(labels) // _MOST_HELD)
    # With more folds than a class has groups, the held-out image's class would be the rarest.
    sizes = np.bincount(labels[np.unique(groups, return_index=True)[1]], minlength=labels.max() + 1)
    count = min(count, max(int(np.median(sizes[labels])), 2))
    folds = assign_folds(labels, groups, count, rng)
    held = np.cumsum(np.bincount(folds[folds != NEVER_HELD]))
    folds[folds > np.searchsorted(held, _LEAST_HELD)] = NEVER_HELD
    return Trial(folds, effort.cost_multiples, caution=1.0)
