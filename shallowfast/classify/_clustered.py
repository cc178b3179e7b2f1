"""PLSNet with clustering: one network and one SVM for each set of clustered patches, and a vote."""

import copy
import inspect
import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from shallowfast._base.decision import ScoringClassifier
from shallowfast._base.estimator import Estimator, require_fitted
from shallowfast._base.network import forget_fit, read_images
from shallowfast._data.images import Images
from shallowfast._data.labels import check_labels
from shallowfast._support.checks import check_choice, check_integer, is_sequence
from shallowfast._support.parameters import parameters
from shallowfast._support.progress import progress
from shallowfast._support.runtime import serial_blas, with_jobs
from shallowfast.classify.svm import ShallowClassifier
from shallowfast.features.hashing import PARAMETERS, PLSNet, branches, stacked_filters

_NETWORK_PARAMETERS = list(inspect.signature(PLSNet).parameters)
_MOST_MEMBERS = 1000
VOTINGS = ("scores", "majority")


class ClusteredMember(ShallowClassifier):
    # A hard margin makes each member a little worse, and their errors far less alike.
    _least_auto_cost = 8.0


@parameters(
    PLSNet,
    n_clusters=(5, 1),
    combined_with=None,
    voting="scores",
    n_patches=200_000,
    C="auto",
    flip=False,
)
class ClusteredPLSNetClassifier(ScoringClassifier, Estimator):
    """PLSNets that each learn from one set of clustered patches (Hasegawa and Hotta 2017).

    Parameters
    ----------
    {parameters}
    n_clusters : int or tuple of int, default=(5, 1)
        Clusters of each class's patches, one entry a stage; stages left out have 1. The number of
        members is their product.
    combined_with : list of dict, optional
        Further networks whose features each member concatenates, each as the parameters in which
        it differs, such as ``[{"filter_size": 5, "n_filters": (28, 8)}]``.
    voting : {"scores", "majority"}, default="scores"
        Average the members' scores, or count their votes as the paper does. Scores break ties:
        ``decision_function`` is then the votes, plus under half a vote.
    n_patches : int, default=200000
        The size of the sample that is clustered, for each stage and map.
    C, flip
        As in `ShallowClassifier`, but ``"auto"`` is up to eight times as large on many images.

    Attributes
    ----------
    members_ : list of ShallowClassifier
    classes_ : array of shape (n_classes,)
    """

    __doc__ = (__doc__ or "").replace("{parameters}", PARAMETERS)

    n_clusters: Any
    combined_with: list[dict[str, Any]] | None
    voting: str
    n_patches: int
    C: float | str
    flip: bool
    random_state: Any
    n_jobs: int | None
    verbose: bool

    def fit(self, X: Any, y: Any) -> "ClusteredPLSNetClassifier":
        """Train the members, one after another."""
        forget_fit(self)
        check_choice("voting", self.voting, VOTINGS)
        svm = ClusteredMember(C=self.C, random_state=self.random_state, n_jobs=self.n_jobs)
        svm._check_parameters()
        templates = self._templates()
        images = read_images(templates[0], templates[0]._as_samples(X), reset=True)
        images.require_finite()
        classes, labels = check_labels(y, len(images), type(self).__name__)
        networks = [self._learn_networks(template, images, labels) for template in templates]
        members = []
        with progress("Training members", len(networks[0]), self.verbose) as advance:
            for own in zip(*networks, strict=True):
                member = clone(svm).set_params(
                    net=[FrozenEstimator(x) for x in own], flip=self.flip
                )
                members.append(member.fit(images, classes[labels]).set_params(n_jobs=None))
                advance(1)
        self.classes_, self.members_ = classes, members
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(templates[0])):
            setattr(self, name, getattr(templates[0], name))
        return self

    def _templates(self) -> list[PLSNet]:
        shared = {name: getattr(self, name) for name in _NETWORK_PARAMETERS if name != "verbose"}
        others = [] if self.combined_with is None else self.combined_with
        if not is_sequence(others) or not all(isinstance(changes, dict) for changes in others):
            raise ValueError(
                f"combined_with must be a list of dicts of parameters, not {others!r}."
            )
        return [PLSNet(**shared).set_params(**changes) for changes in [{}, *others]]

    def _learn_networks(self, template: PLSNet, images: Images, labels: np.ndarray) -> list[PLSNet]:
        first = template._first_stage(images, labels)
        given = list(self.n_clusters) if is_sequence(self.n_clusters) else [self.n_clusters]
        clusters = tuple(check_integer("Each entry of n_clusters", count) for count in given)
        if math.prod(clusters[len(first.counts) :]) > 1 or math.prod(clusters) > _MOST_MEMBERS:
            raise ValueError(
                f"n_clusters={self.n_clusters!r} may have one entry for each of the "
                f"{len(first.counts)} stage(s), and make at most {_MOST_MEMBERS} members."
            )
        clusters += (1,) * len(first.counts)
        template._remember(images)
        networks = []
        with serial_blas():
            for finished in branches(
                first, clusters, check_integer("n_patches", self.n_patches), type(self).__name__
            ):
                networks.append(copy.copy(template).set_params(n_jobs=None))
                networks[-1].filters_ = stacked_filters(finished)
        return networks

    def _scores(self, X: Any) -> np.ndarray:
        require_fitted(self, "members_")
        images = self.members_[0].nets_[0].estimator._check_images(X)
        total = votes = np.zeros(())
        for member in self.members_:
            scores = with_jobs(member, self.n_jobs)._scores(images)
            total = total + scores
            votes = votes + (
                np.sign(scores) if scores.shape[1] == 1 else scores == scores.max(axis=1)[:, None]
            )
        mean = total / len(self.members_)
        return mean if self.voting == "scores" else votes + np.arctan(mean) / np.pi

    def _parts(self) -> list[BaseEstimator]:
        return getattr(self, "members_", None) or self._templates()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # on rows of two numbers, which are no images
        return tags
