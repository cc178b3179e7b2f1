"""The scikit-learn face of the anomaly detector."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags

from shallowfast._base.estimator import Estimator, all_or_nothing, require_fitted
from shallowfast._base.network import check_columns, read_training_images
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.groups import find_groups, first_of_group
from shallowfast._data.images import Images
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_choice, check_number, make_rng
from shallowfast._support.threads import thread_count
from shallowfast._support.types import ImagesLike, Seed
from shallowfast.anomaly._efforts import EFFORTS, Effort
from shallowfast.anomaly._learning import learn_model
from shallowfast.anomaly._threshold import (
    find_suspects,
    threshold_for_false_alarms,
    threshold_for_misses,
)
from shallowfast.models import ImageInput
from shallowfast.models.anomaly import DetectorModel, Inspection, map_images

_MIN_LEARNED_IMAGES = 4
# Enough good parts are scored for about so many of them to lie above the threshold.
_SCORES_ABOVE_THRESHOLD = 10
_ARRANGEMENTS = {
    "texture": "The images have no common layout, so they are treated as a texture.",
    "aligned": "The parts lie in the same place in every image.",
    "shifted": "The parts shift from image to image, and are aligned first.",
    "turned": "The parts turn from image to image, and are aligned first.",
}


class AnomalyDetector(OutlierMixin, Estimator):
    """Finds and locates defects, having seen only good parts.

    It compares the lines, edges and colours around each place with those of good parts, at every
    scale. It works out whether the parts are aligned, shifted, turned or a texture. Scores are
    scaled so that an image fails if its worst place scores above 1.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        ``"fast"`` does not look at large images at full resolution. ``"best"`` learns from more
        images, and remembers more of them.
    false_alarm_rate : float, default=0.02
        The share of good parts that may fail. The threshold comes from held-out training images.
    miss_rate : float, optional
        The share of bad parts that may pass. It sets the threshold instead, from the parts that
        ``y`` marks as bad.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    arrangement_ : {"aligned", "shifted", "turned", "texture"}
    good_scores_, bad_scores_ : arrays
        The scores, when held out, of the good parts behind the threshold and of the bad parts.
    suspects_ : array of int
        The training images that were given as good, but scored so high that they were set aside.
    n_held_out_ : int
        The distinct good parts behind the threshold. Copies and groups count once.
    offset_ : float
        -1, which `decision_function` subtracts from `score_samples`.
    """

    model_: DetectorModel
    good_scores_: np.ndarray
    bad_scores_: np.ndarray
    suspects_: np.ndarray
    n_held_out_: int

    def __init__(
        self,
        effort: Literal["fast", "balanced", "best"] = "balanced",
        false_alarm_rate: float = 0.02,
        *,
        miss_rate: float | None = None,
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.false_alarm_rate = false_alarm_rate
        self.miss_rate = miss_rate
        self.image_shape = image_shape
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self, X: ImagesLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn what good parts look like, and set the threshold.

        Parameters
        ----------
        X : array of shape (n, H, W) or (n, H, W, channels), or a list of images
        y : array of shape (n,), optional
            -1 marks a known bad part, as in `predict`. It is scored, and not learned from.
        groups : array of shape (n,), optional
            Images of the same part, which are held out together. Copies are found unasked.
        """
        effort = EFFORTS[check_choice("effort", self.effort, EFFORTS)]
        rate = _check_rate("false_alarm_rate", self.false_alarm_rate)
        images = read_training_images(self, X, self.image_shape)
        images.require_finite()
        is_bad = _bad_parts(y, images.count)
        if self.miss_rate is not None:
            _check_rate("miss_rate", self.miss_rate)
            if not is_bad.any():
                raise ValueError("miss_rate needs bad parts. Mark them with -1 in y.")
        rng, threads = make_rng(self.random_state), thread_count(self.n_jobs)
        n_wanted = max(effort.max_images, math.ceil(_SCORES_ABOVE_THRESHOLD / rate))
        good = np.sort(rng.permutation(np.flatnonzero(~is_bad))[:n_wanted])
        given = None if groups is None else first_of_group(groups, images.count)[good]
        group_of = np.full(images.count, -1)
        group_of[good] = find_groups(images.take(good), given, threads).groups
        rows, learned_groups = _rows_to_learn(images, group_of, effort, rng)
        with serial_blas():
            model, own_scores, is_suspect = learn_model(
                images.take(rows), learned_groups, self._input(images), effort, rng, threads,
                self.verbose,
            )  # fmt: skip
        scores = np.full(images.count, np.nan)
        unseen = np.flatnonzero(is_bad | (group_of >= 0) & ~np.isin(group_of, group_of[rows]))
        if len(unseen):
            scores[unseen] = self._scores(model, images.take(unseen))
        suspects = rows[:0]
        if len(rows) > 1:
            scores[rows] = own_scores
            held = good[~np.isnan(scores[good])]
            suspects = np.union1d(rows[is_suspect], held[find_suspects(scores[held])])
            held = np.setdiff1d(held, suspects)
            own_scores = scores[held]
        threshold = threshold_for_false_alarms(own_scores, rate)
        if self.miss_rate is not None:
            threshold = threshold_for_misses(scores[is_bad], self.miss_rate)
        self.model_ = replace(model, threshold=threshold)
        self.good_scores_, self.bad_scores_ = own_scores / threshold, scores[is_bad] / threshold
        self.suspects_ = suspects
        self.n_held_out_ = len(np.unique(group_of[held])) if group_of.max() else 0
        return self

    def _input(self, images: Images) -> ImageInput:
        return ImageInput(
            channels=images.channels,
            size=next(iter(images.sizes)) if len(images.sizes) == 1 else None,
            takes_any_size=True,
            image_shape=None if self.image_shape is None else tuple(map(int, self.image_shape)),
        )

    def _scores(self, model: DetectorModel, images: Images) -> np.ndarray:
        def score(pixels: np.ndarray, threads: int) -> float:
            return model.inspect_one(pixels, threads).score

        threads = thread_count(self.n_jobs)
        return np.array(map_images(score, images, threads, "Inspecting", self.verbose))

    def _read(self, X: ImagesLike) -> Images:
        require_fitted(self)
        return self.model_.read(check_columns(self, X))

    def inspect(self, X: ImagesLike) -> list[Inspection]:
        """Return each image's `Inspection`: its score, its worst spot's box and its map."""
        images = self._read(X)
        return self.model_.inspect(images, thread_count(self.n_jobs), self.verbose)

    @blockwise
    def anomaly_map(self, X: ImagesLike) -> np.ndarray | list[np.ndarray]:
        """Return one float32 map per image, at its size. Higher is more anomalous; above 1 fails.

        The maps of an array come as one array, and those of a list as a list.
        """
        maps = [x.anomaly_map() for x in self.inspect(X)]
        is_list = isinstance(X, list | tuple) or len({x.shape for x in maps}) > 1
        return maps if is_list else np.array(maps)

    @blockwise
    def score_samples(self, X: ImagesLike) -> np.ndarray:
        """Return each image's score, negated: as in scikit-learn, higher is more normal."""
        images = self._read(X)
        return -self._scores(self.model_, images)

    @blockwise
    def decision_function(self, X: ImagesLike) -> np.ndarray:
        """Return values that are negative for the images that fail."""
        return self.score_samples(X) - self.offset_

    @blockwise
    def predict(self, X: ImagesLike) -> np.ndarray:
        """Return 1 for each image that passes, and -1 for each that fails."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(
        self, X: ImagesLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and predict the same images."""
        return self.fit(X, y, groups).predict(X)

    @property
    def offset_(self) -> float:
        self.model_  # noqa: B018  (an unfitted detector has no offset)
        return -1.0

    @property
    def n_channels_(self) -> int:
        return self.model_.input.channels

    @property
    def arrangement_(self) -> str:
        return self.model_.arrangement

    def report(self) -> str:
        """Say what was found out about the parts, and how far the threshold can be trusted."""
        require_fitted(self)
        strides = self.model_.viewer.strides
        sizes = ", ".join(map(str, sorted(set(strides))))
        lines = [_ARRANGEMENTS[self.arrangement_], f"It looks at cells of {sizes} pixels."]
        good, bad = self.good_scores_, self.bad_scores_
        if n := self.n_held_out_:
            lines.append(
                f"{np.sum(good > 1)} of {len(good)} held-out good images fail. {n} distinct "
                f"parts can support a false alarm rate as low as {1 / (n + 1):.1%}."
            )
            if self.miss_rate is None and self.false_alarm_rate * (n + 1) < 1:
                lines.append(
                    f"The threshold for {100 * self.false_alarm_rate:g}% is extrapolated. To "
                    f"measure it, train on {math.ceil(1 / self.false_alarm_rate) - 1} good parts."
                )
        else:
            lines.append(
                "The images show one part, so none could be held out, and the false alarm rate is "
                "unknown. Train on more good parts."
            )
        if n := len(bad):
            lines.append(
                f"{np.sum(bad <= 1)} of {n} known bad parts pass. They can "
                f"support a miss rate as low as {1 / (n + 1):.1%}."
            )
        if n := len(self.suspects_):
            lines.append(f"{n} training image(s) looked defective, and were set aside.")
        return "\n".join(lines)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _check_rate(name: str, value: float) -> float:
    if (rate := check_number(name, value, positive=True)) > 0.5:
        raise ValueError(f"{name} is a share, such as 0.02, and at most 0.5, not {value!r}.")
    return rate


def _bad_parts(y: ArrayLike | None, count: int) -> np.ndarray:
    if y is None:
        return np.zeros(count, bool)
    labels = np.asarray(y, object)
    if labels.shape != (count,):
        raise ValueError(f"y has shape {labels.shape}, but there are {count} images.")
    is_bad = labels == -1
    if is_bad.all():
        raise ValueError("y marks every image as bad (-1), and a detector learns from good ones.")
    if len(set(labels[~is_bad])) > 1:
        warnings.warn(
            "y has several labels other than -1, and all of those images are learned as good. "
            "Mark bad parts with -1.",
            stacklevel=4,
        )
    return is_bad


def _rows_to_learn(
    images: Images, group_of: np.ndarray, effort: Effort, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to learn from, from as many groups as can be, and their groups from 0."""
    rows = rng.permutation(np.flatnonzero(group_of >= 0))
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(group_of[rows], return_index=True)[1]] = True
    affordable = max(effort.max_pixels * images.count // images.area, _MIN_LEARNED_IMAGES)
    rows = np.sort(rows[np.argsort(~is_first, kind="stable")][: min(effort.max_images, affordable)])
    if group_of.max() > 0:
        return rows, np.unique(group_of[rows], return_inverse=True)[1]
    # Parts that are very alike pass for copies. They still tell more than one image does.
    if len(np.unique(images.take(rows).map(lambda x: x.mean(axis=(1, 2, 3))))) == 1:
        rows = rows[:1]
    return rows, np.arange(len(rows))
