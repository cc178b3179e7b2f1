"""The last steps of a classifier: scoring, combining members and calibrating."""

import functools
import itertools
from typing import Any, Literal

import numpy as np

from shallowfast._linalg.matrices import Matrix
from shallowfast._support.checks import check_number
from shallowfast._support.expect import FLOATS, expect, expect_array
from shallowfast._support.model import Model
from shallowfast.models._features import Features, ImageFeatures
from shallowfast.models._novelty import NoveltyTest, Subspace
from shallowfast.models._threshold import Threshold
from shallowfast.models._weights import Weights


def best_classes(scores: np.ndarray) -> np.ndarray:
    """Return the class of each row of scores. One column stands for two classes."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def all_classes(scores: np.ndarray) -> np.ndarray:
    """Return scores with a column for each class, also where there are two."""
    return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores


class Classifier(Model):
    """A fitted map from samples to the scores of classes."""

    classes: np.ndarray

    def __post_init__(self) -> None:
        (count,) = expect_array("classes", self.classes, None, None)
        expect(
            len(set(self.classes.tolist())) == count > 1, "classes must be two or more, distinct"
        )
        super().__post_init__()

    @property
    def n_scores(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def has_evidence(self) -> bool:
        """Whether the scores are a sum over the pixels."""
        return False

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        """Return a column for each class or, for two classes, one that favours the second."""
        raise NotImplementedError

    def evidence(self, mix: np.ndarray, X: Any, threads: int) -> np.ndarray:
        """Split one image's ``scores @ mix``, less the intercepts, among its pixels."""
        raise NotImplementedError


class LinearClassifier(Classifier):
    """The sum of a linear map of each network's features, and an intercept."""

    features: tuple[Features, ...]
    weights: tuple[Weights, ...]
    intercept: np.ndarray
    flip: bool  # the scores of an image and of its mirror image are averaged

    def validate(self) -> None:
        expect_array("intercept", self.intercept, FLOATS, self.n_scores)
        expect(len(self.features) == len(self.weights) > 0, "each network must have its weights")
        for features, weights in zip(self.features, self.weights, strict=True):
            weights.require_shape(features.n_outputs, self.n_scores)

    @property
    def has_evidence(self) -> bool:
        return all(x.has_evidence for x in self.features)

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        total = self.intercept
        for features, weights in zip(self.features, self.weights, strict=True):
            samples = features.read(X)
            scores = features.apply(weights.score, samples, threads, verbose)
            if self.flip:
                scores += features.apply(weights.score, samples.mirrored(), threads, verbose)
                scores /= 2
            total = total + scores[:, : len(self.intercept)]
        return total

    def evidence(self, mix: np.ndarray, X: Any, threads: int) -> np.ndarray:
        total = np.zeros(())
        for features, weights in zip(self.features, self.weights, strict=True):
            image, combined = features.read(X), weights.combined(mix)
            shares = features.evidence(combined, image, threads)
            if self.flip:
                mirrored = features.evidence(combined, image.mirrored(), threads)
                shares = (shares + mirrored[:, ::-1]) / 2
            total = total + shares
        return total


class Ensemble(Classifier):
    """Classifiers of images whose scores are averaged, or whose votes are counted."""

    members: tuple[LinearClassifier, ...]
    voting: Literal["scores", "majority"]

    def validate(self) -> None:
        expect(self.members, "there are no members")
        for member in self.members:
            expect(np.array_equal(member.classes, self.classes), "a member has other classes")

    @property
    def has_evidence(self) -> bool:
        return self.voting == "scores" and all(x.has_evidence for x in self.members)

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        images = self.members[0].features[0].read(X)
        total = votes = np.zeros(())
        for member in self.members:
            scores = member.scores(images, threads)
            total = total + scores
            votes = votes + (
                np.sign(scores) if self.n_scores == 1 else scores == scores.max(axis=1)[:, None]
            )
        mean = total / len(self.members)
        # The mean score adds under half a vote, so it only breaks ties.
        return mean if self.voting == "scores" else votes + np.arctan(mean) / np.pi

    def evidence(self, mix: np.ndarray, X: Any, threads: int) -> np.ndarray:
        return np.mean([member.evidence(mix, X, threads) for member in self.members], axis=0)


class CalibratedClassifier(Classifier):
    """A linear classifier of images, scaled so that the softmax of its scores is a probability."""

    linear: LinearClassifier
    gain: float
    offsets: np.ndarray
    novelty: NoveltyTest | None = None  # without one, no image is unknown
    threshold: Threshold | None = None  # moves the scores, and not the probabilities

    def validate(self) -> None:
        expect(np.array_equal(self.linear.classes, self.classes), "the SVM has other classes")
        check_number("gain", self.gain)
        expect_array("offsets", self.offsets, FLOATS, self.n_scores)
        expect(not self.linear.flip, "the SVM must not average mirror images")
        if self.threshold is not None:
            expect(self.threshold.index < len(self.classes), "the threshold is of no class")
        if self.novelty is not None:
            count = len(self.novelty.subspaces)
            expect(0 < count <= len(self.linear.features), "a subspace belongs to no network")
            for features, own in zip(self.linear.features, self.novelty.subspaces, strict=False):
                is_feature = (own.columns >= 0) & (own.columns < (features.n_outputs or 0))
                expect(is_feature.all(), "the test for unknown images reads other features")

    @property
    def has_evidence(self) -> bool:
        return self.linear.has_evidence

    @functools.cached_property
    def _reads_once(self) -> bool:
        """Whether all networks take checked images. Another library's gets ``X`` as it is."""
        return all(isinstance(x, ImageFeatures) for x in self.linear.features)

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        X = self.linear.features[0].read(X) if self._reads_once else X
        scores = self.gain * self.linear.scores(X, threads, verbose) + self.offsets
        return scores if self.threshold is None else self.threshold.favour(scores)

    def assess(self, X: Any, threads: int, verbose: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and which images are unknown. Theirs are uniform."""
        linear, novelty, images = self.linear, self.novelty, self.linear.features[0].read(X)
        X = images if self._reads_once else X
        scores, distances = linear.intercept, np.zeros(images.count)
        for features, weights, subspace in itertools.zip_longest(
            linear.features, linear.weights, novelty.subspaces if novelty else ()
        ):
            measure = functools.partial(_scores_and_distance, weights, subspace)
            found = features.apply(measure, features.read(X), threads, verbose)
            scores, distances = scores + found[:, : self.n_scores], distances + found[:, -1]
        is_unknown = novelty.flags(images, distances) if novelty else np.zeros(images.count, bool)
        scores = all_classes(self.gain * scores + self.offsets)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        # A lead of a few rounding errors keeps the predicted class the most probable one.
        odds[is_unknown] = 1 + 1e-14 * (odds[is_unknown] == 1)
        return odds / odds.sum(axis=1, keepdims=True), is_unknown

    def evidence(self, mix: np.ndarray, X: Any, threads: int) -> np.ndarray:
        return self.gain * self.linear.evidence(mix, X, threads)


def _scores_and_distance(weights: Weights, subspace: Subspace | None, matrix: Matrix) -> np.ndarray:
    distances = subspace.distances(matrix) if subspace else np.zeros(matrix.n_rows)
    return np.column_stack([weights.score(matrix), distances])
