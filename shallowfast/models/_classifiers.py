"""The last steps of a classifier: scoring, combining members and calibrating."""

import functools
from typing import Any, Literal

import numpy as np

from shallowfast._linalg.matrices import Matrix
from shallowfast._support.checks import check_number
from shallowfast._support.expect import FLOATS, expect, expect_array
from shallowfast._support.model import Model
from shallowfast.models._features import Features
from shallowfast.models._novelty import NoveltyTest, Subspace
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

    def validate(self) -> None:
        expect(np.array_equal(self.linear.classes, self.classes), "the SVM has other classes")
        check_number("gain", self.gain)
        expect_array("offsets", self.offsets, FLOATS, self.n_scores)
        if self.novelty is not None:
            expect(not self.linear.flip, "the test for unknown images takes no mirror images")
            for features, own in zip(self.linear.features, self.novelty.subspaces, strict=True):
                is_feature = (own.columns >= 0) & (own.columns < (features.n_outputs or 0))
                expect(is_feature.all(), "the test for unknown images reads other features")

    @property
    def has_evidence(self) -> bool:
        return self.linear.has_evidence

    def scores(self, X: Any, threads: int, verbose: bool = False) -> np.ndarray:
        images = self.linear.features[0].read(X)
        return self.gain * self.linear.scores(images, threads, verbose) + self.offsets

    def assess(self, X: Any, threads: int, verbose: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and which images are unknown. Theirs are uniform."""
        linear, images = self.linear, self.linear.features[0].read(X)
        if self.novelty is None:
            scores, is_unknown = (
                linear.scores(images, threads, verbose),
                np.zeros(len(images), bool),
            )
        else:
            scores, distances = linear.intercept, np.zeros(len(images))
            for features, weights, subspace in zip(
                linear.features, linear.weights, self.novelty.subspaces, strict=True
            ):
                measure = functools.partial(_scores_and_distance, weights, subspace)
                found = features.apply(measure, features.read(images), threads, verbose)
                scores, distances = scores + found[:, : self.n_scores], distances + found[:, -1]
            is_unknown = self.novelty.flags(images, distances)
        scores = all_classes(self.gain * scores + self.offsets)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        # A lead of a few rounding errors keeps the predicted class the most probable one.
        odds[is_unknown] = 1 + 1e-14 * (odds[is_unknown] == 1)
        return odds / odds.sum(axis=1, keepdims=True), is_unknown

    def evidence(self, mix: np.ndarray, X: Any, threads: int) -> np.ndarray:
        return self.gain * self.linear.evidence(mix, X, threads)


def _scores_and_distance(weights: Weights, subspace: Subspace, matrix: Matrix) -> np.ndarray:
    return np.column_stack([weights.score(matrix), subspace.distances(matrix)])
