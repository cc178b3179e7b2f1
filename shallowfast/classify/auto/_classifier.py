"""The estimator: a search, then a `ShallowClassifier` whose held-out scores calibrate it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from shallowfast._base.decision import ModelClassifier
from shallowfast._base.estimator import all_or_nothing, require_fitted
from shallowfast._base.network import read_training_images
from shallowfast._base.sources import RawSamples, fit_networks
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.folds import NEVER_HELD, assign_folds, ranks_within
from shallowfast._data.groups import find_groups
from shallowfast._data.images import Images
from shallowfast._data.labels import check_class_weight, check_labels
from shallowfast._data.validation import Validation, summarize_validation
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_choice, check_number, is_sequence, make_rng
from shallowfast._support.memory import allocate
from shallowfast._support.progress import progress
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks
from shallowfast._support.text import printable
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ClassWeight, ImagesLike, Seed
from shallowfast.classify.auto._calibration import calibrate, require_held_out, threshold_for
from shallowfast.classify.auto._efforts import EFFORTS, describe
from shallowfast.classify.auto._exposure import with_other_exposures
from shallowfast.classify.auto._extra import weigh_extra_nets
from shallowfast.classify.auto._novelty import fit_novelty_test
from shallowfast.classify.auto._search import Choice, choose, sample_for_search
from shallowfast.classify.svm import CVPlan, ShallowClassifier, train
from shallowfast.features.pooled import KMeansNet
from shallowfast.models import CalibratedClassifier, Layer, all_classes, best_classes

_FOLDS, _MAX_FOLD_SIZE = 10, 4000
# Folds are held out until this many images have been, and this many of each rare class.
_MIN_HELD_OUT, _MIN_HELD_OUT_IF_RARE = 1000, 25
_TOL = 0.03


class AutoClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelClassifier):
    """An image classifier that chooses its own networks and settings, by validation.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        More effort compares more candidates, and combines more and wider networks.
    class_weight : "balanced", dict or None, default="balanced"
        By default every class counts equally, however few its images. With None every image does.
    extra_nets : sequence of transformers, default=()
        Other features, such as a pretrained embedding, that join the networks as far as they help.
        Each gets ``X`` as it is, and is fitted without the labels.
    target_recall : (class, float), optional
        Predict this class wherever it is likely enough to catch this share of its images.
    nets : list of KMeansNet, optional
        Train these networks, and search for none. `without_search` sets it.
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
    class_sizes_, recall_ : arrays of shape (n_classes,)
        Each class's training images, and the share of its held-out images that were recognised.
    estimated_accuracy_, estimated_balanced_accuracy_ : float
        The accuracy and the mean recall on held-out images, less the optimism of having chosen on
        them. NaN if no class has two groups of images.
    held_out_proba_ : array of shape (n_images, n_classes)
        Each training image's probabilities while it was held out; NaN if it never was.
    n_held_out_, n_compared_, n_near_copies_ : int
        The images behind the estimates, the candidates behind the choice, and the images that
        nearly repeat another.
    threshold_ : float or None
        The probability above which the class of ``target_recall`` is predicted.
    unvalidated_classes_ : array
        The classes of which no image was held out, so that the estimates say nothing of them.
    """

    model_: CalibratedClassifier
    best_estimator_: ShallowClassifier
    unvalidated_classes_: np.ndarray
    n_compared_: int
    n_near_copies_: int
    class_sizes_: np.ndarray
    n_held_out_: int
    recall_: np.ndarray
    estimated_accuracy_: float
    estimated_balanced_accuracy_: float
    beats_guessing_: bool
    held_out_rows_: np.ndarray
    held_out_labels_: np.ndarray = np.empty(0, int)
    held_out_scores_: np.ndarray

    def __init__(
        self,
        effort: str = "balanced",
        *,
        class_weight: ClassWeight = "balanced",
        extra_nets: Sequence[BaseEstimator] = (),
        target_recall: tuple[object, float] | None = None,
        nets: Sequence[KMeansNet] | None = None,
        image_shape: tuple[int, ...] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.class_weight = class_weight
        self.extra_nets = extra_nets
        self.target_recall = target_recall
        self.nets = nets
        self.image_shape = image_shape
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self,
        X: ImagesLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        X_unlabeled: ImagesLike | None = None,
    ) -> "AutoClassifier":
        """Choose, train and calibrate.

        Parameters
        ----------
        X : array of shape (n, H, W) or (n, H, W, channels), or a list of images of any sizes
        y : array of shape (n,)
        groups : array of shape (n,), optional
            Images of one group, such as shots of one part, are validated together. So are copies
            and near copies.
        X_unlabeled : images, optional
            Further images for the filters to learn from.
        """
        effort = EFFORTS[check_choice("effort", self.effort, EFFORTS)]
        rng, threads = make_rng(self.random_state), thread_count(self.n_jobs)
        images = read_training_images(self, X, self.image_shape)
        if images.channels > Layer.MAX_PATCH_VALUES:
            raise ValueError(
                f"The images have {images.channels:,} channels, and may have at most "
                f"{Layer.MAX_PATCH_VALUES:,}. Average neighbouring channels, or keep fewer."
            )
        classes, labels = check_labels(y, len(images), type(self).__name__)
        class_weights = check_class_weight(self.class_weight, classes, labels, np.ones(len(labels)))
        extra, target = self._extra_nets(), None
        if self.target_recall is not None:
            target = _check_target(self.target_recall, classes)
            require_held_out(int(np.sum(labels == target)), *self.target_recall)
        groups, self.n_near_copies_ = find_groups(images, groups, threads, labels)
        with serial_blas(), progress("Comparing networks", None, self.verbose) as advance:
            choice = self._given() or choose(images, labels, groups, effort, rng, threads, advance)

        networks = [net.set_params(image_shape=self.image_shape) for net in choice.networks]
        model = ShallowClassifier(
            networks,
            class_weight=self.class_weight,
            tol=_TOL,
            cache_size=1.1 * effort.max_feature_bytes / 1e9,
            random_state=int(rng.integers(2**31)),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        if extra:
            sample, ridge = sample_for_search(labels, groups, effort, rng)
            own = fit_networks(self, networks, images, classes[labels], X_unlabeled)
            # With the labels, a transformer would carry them into the held-out folds.
            extra = fit_networks(self, extra, X, None, None)
            weights = weigh_extra_nets(own, extra, RawSamples.of(X).take(sample).X, ridge, threads)
            if joined := [(_frozen(x), w) for x, w in zip(extra, weights, strict=True) if w]:
                nets, net_weights = zip(*[(x, 1.0) for x in networks], *joined, strict=True)
                model.set_params(net=list(nets), net_weights=list(net_weights))
        folds, sources = _plan_folds(labels, groups, rng, target), np.arange(len(labels))
        samples = X if model.net_weights else images
        if samples is images and all(net.normalize_exposure for net in networks):
            resolution = 2 * max(net.resolution or 0 for net in networks)
            samples, sources = with_other_exposures(
                images, labels, groups, resolution, rng, threads
            )
        cv = CVPlan(folds[sources], effort.cost_multiples, min_standard_errors=1.0)
        held_out = train(model, samples, classes[labels[sources]], X_unlabeled=X_unlabeled, cv=cv)
        assert held_out is not None
        rows, scores = (x[held_out.rows < len(labels)] for x in (held_out.rows, held_out.scores))
        with serial_blas():
            gain, offsets = calibrate(scores, labels[rows], np.bincount(labels), class_weights)
            fitted = [net.model_ for net in model.nets_ if isinstance(net, KMeansNet)]
            with_copies = samples if isinstance(samples, Images) else images
            novelty = fit_novelty_test(fitted, with_copies, labels, groups, rng, threads)
        self.held_out_rows_, self.held_out_labels_ = rows, labels[rows]
        self.held_out_scores_ = (gain * scores + offsets).astype(np.float32)
        predicted = best_classes(self.held_out_scores_)
        found = summarize_validation(
            classes, labels, rows, predicted, groups=groups, optimism=choice.optimism
        )
        self.unvalidated_classes_ = classes[np.isnan(found.recall)]
        self.n_compared_ = choice.n_compared
        self.class_sizes_, self.n_held_out_ = found.class_sizes, found.n_held_out
        self.recall_, self.beats_guessing_ = found.recall, found.beats_guessing
        self.estimated_accuracy_ = found.accuracy
        self.estimated_balanced_accuracy_ = found.balanced_accuracy
        self.best_estimator_ = model.set_params(C=model.C_, n_jobs=None, verbose=False)
        self.model_ = CalibratedClassifier(classes, model.model_, gain, offsets, novelty)
        return self if self.target_recall is None else self.set_target_recall(*self.target_recall)

    def _extra_nets(self) -> list[BaseEstimator]:
        given: Any = self.extra_nets
        if not isinstance(given, list | tuple) or not all(hasattr(x, "transform") for x in given):
            raise ValueError(f"extra_nets must be a list of transformers, not {given!r}.")
        return list(given)

    def _given(self) -> Choice | None:
        if (nets := self.nets) is None:
            return None
        if not (isinstance(nets, list | tuple) and {type(x) for x in nets} == {KMeansNet}):
            raise ValueError(f"nets must be None or a list of KMeansNet, not {nets!r}.")
        return Choice(clone(list(nets)), 0, (0.0, 0.0))

    def without_search(self) -> Self:
        """Return an unfitted copy that keeps the chosen networks' settings, for new data."""
        return clone(self).set_params(nets=clone(self._own_networks()))

    def set_target_recall(self, label: object, recall: float) -> Self:
        """Set ``target_recall`` on a fitted model, from its held-out probabilities.

        `predict`, `decision_function`, ``recall_`` and the estimates follow. The probabilities do
        not change, and the class is never predicted less often than without a target.
        """
        require_fitted(self)
        index, labels = _check_target((label, recall), self.classes_), self.held_out_labels_
        own = self.held_out_proba_[self.held_out_rows_[np.flatnonzero(labels == index)], index]
        threshold = threshold_for(own, index, label, recall)
        logits = self.held_out_scores_.astype(np.float64)
        was_right, is_right = (
            best_classes(x.favour(logits) if x else logits) == labels
            for x in (self.model_.threshold, threshold)
        )
        sizes = np.bincount(labels, minlength=len(self.classes_))
        recalls = np.bincount(labels, is_right, len(sizes)) / np.where(sizes, sizes, np.nan)
        gains = is_right.mean() - was_right.mean(), np.nanmean(recalls - self.recall_)
        estimates = np.add(gains, (self.estimated_accuracy_, self.estimated_balanced_accuracy_))
        self.estimated_accuracy_, self.estimated_balanced_accuracy_ = estimates.clip(0, 1).tolist()
        self.recall_, self.target_recall = recalls, (label, recall)
        self.model_ = replace(self.model_, threshold=threshold)
        return self

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the index of the class that `predict` gives for each row of `predict_proba`."""
        require_fitted(self)
        if (threshold := self.model_.threshold) is None:
            return probabilities.argmax(axis=1)
        return threshold.favour(np.log(np.maximum(probabilities, 1e-307))).argmax(axis=1)

    @blockwise
    def predict_proba(self, X: ImagesLike) -> np.ndarray:
        """Return calibrated probabilities of shape ``(n, n_classes)``; uniform if `is_unknown`."""
        X = self._check_input(X)
        return self.model_.assess(X, thread_count(self.n_jobs), self.verbose)[0]

    @blockwise
    def is_unknown(self, X: ImagesLike) -> np.ndarray:
        """Return True for each image that is like none in training, and for about 1% of others."""
        X = self._check_input(X)
        return self.model_.assess(X, thread_count(self.n_jobs), self.verbose)[1]

    @blockwise
    def transform(self, X: ImagesLike) -> np.ndarray:
        """Return the chosen networks' float32 features side by side, without ``extra_nets``."""
        X, threads = self._check_input(X), thread_count(self.n_jobs)
        networks = [net.model_ for net in self._own_networks()]
        images = networks[0].read(X)
        parts = [net.transform(images, threads) for net in networks]
        return parts[0] if len(parts) == 1 else _side_by_side(parts, threads)

    @property
    def threshold_(self) -> float | None:
        return self.model_.threshold.probability if self.model_.threshold else None

    @property
    def gain_(self) -> float:
        """``decision_function`` is the SVM's scores times this, plus ``offsets_``."""
        return self.model_.gain

    @property
    def offsets_(self) -> np.ndarray:
        """What calibration adds to each class's score."""
        return self.model_.offsets

    @property
    def _n_features_out(self) -> int:
        return sum(net.model_.n_outputs for net in self._own_networks())

    @property
    def held_out_proba_(self) -> np.ndarray:
        probabilities = np.full((self.class_sizes_.sum(), len(self.classes_)), np.nan)
        scores = all_classes(self.held_out_scores_.astype(np.float64))
        probabilities[self.held_out_rows_] = special.softmax(scores, axis=1)
        return probabilities

    def choices(self) -> list[str]:
        """Return each chosen network's settings in words."""
        lines, svm = [describe(net) for net in self._own_networks()], self.best_estimator_
        extra: list[Any] = list(zip(svm.nets_, svm.net_weights or (), strict=False))[len(lines) :]
        return lines + [f"{type(x.estimator).__name__}; weight {weight:.2g}" for x, weight in extra]

    def validation(self) -> Validation:
        """Return the figures from the held-out images, class by class."""
        require_fitted(self)
        return Validation(
            self.classes_,
            self.class_sizes_,
            self.recall_,
            self.n_held_out_,
            self.estimated_accuracy_,
            self.estimated_balanced_accuracy_,
            self.beats_guessing_,
            self.n_near_copies_,
        )

    def report(self) -> str:
        """Return what was chosen and how well it is expected to do on each class."""
        choices = [f"  {line}" for line in self.choices()]
        cost = self.best_estimator_.C_
        heading = f"Compared {self.n_compared_} candidates, and chose C={cost:.3g} on:"
        heading = heading if self.n_compared_ else "Without a search:"
        if (threshold := self.model_.threshold) is not None:
            name = printable(str(self.classes_[threshold.index]))
            choices.append(f"Predicts {name} above a probability of {threshold.probability:.3g}.")
        return "\n".join([heading, *choices, *self.validation().lines()])

    def _own_networks(self) -> list[KMeansNet]:
        require_fitted(self)
        return [x for x in self.best_estimator_.nets_ if isinstance(x, KMeansNet)]

    def _max_side(self) -> int:
        return EFFORTS[check_choice("effort", self.effort, EFFORTS)].max_side

    def _parts(self) -> list[BaseEstimator]:
        return [self.best_estimator_] if hasattr(self, "best_estimator_") else self._extra_nets()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _frozen(net: BaseEstimator) -> FrozenEstimator:
    return net if isinstance(net, FrozenEstimator) else FrozenEstimator(net)


def _check_target(target: Any, classes: np.ndarray) -> int:
    """Return the index of the class of a ``target_recall``."""
    if not is_sequence(target) or len(target) != 2 or target[0] not in classes.tolist():
        raise ValueError(f"target_recall must be one of the classes and a share, not {target!r}.")
    if check_number("The target recall", target[1], positive=True) >= 1:
        raise ValueError(f"The target recall must be below 1, not {target[1]!r}.")
    return classes.tolist().index(target[0])


def _side_by_side(parts: list[np.ndarray], threads: int) -> np.ndarray:
    joined = allocate((len(parts[0]), sum(x.shape[1] for x in parts)), np.float32, "The features")

    def join(rows: slice) -> None:
        np.concatenate([x[rows] for x in parts], axis=1, out=joined[rows])

    map_tasks(join, even_slices(len(joined), 2**21 // joined.shape[1]), threads)
    return joined


def _plan_folds(
    labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator, whole: int | None = None
) -> np.ndarray:
    """Return each image's fold. Of a large set, only the first few folds are held out.

    All of class ``whole`` is held out.
    """
    count = _FOLDS if len(labels) <= _MIN_HELD_OUT else _FOLDS // 2
    count = max(count, len(labels) // _MAX_FOLD_SIZE)
    # With more folds than a class has groups, the held-out image's class would be the rarest.
    sizes = np.bincount(labels[np.unique(groups, return_index=True)[1]], minlength=labels.max() + 1)
    typical_size = int(np.median(sizes[labels]))
    folds = assign_folds(labels, groups, min(count, max(typical_size, 2)), rng)
    rows = np.argsort(folds, kind="stable")[np.sum(folds == NEVER_HELD) :]
    is_needed = (sizes[labels[rows]] < typical_size / 3) & (
        ranks_within(labels[rows]) < _MIN_HELD_OUT_IF_RARE
    )
    is_needed[:_MIN_HELD_OUT] = True
    is_needed |= labels[rows] == whole
    return np.where(folds <= folds[rows[is_needed]].max(initial=0), folds, NEVER_HELD)
