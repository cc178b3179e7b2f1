"""PLSNet with clustering: one network and one SVM for each set of clustered patches, and a vote."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags

from shallowfast._base.decision import ModelClassifier
from shallowfast._base.estimator import all_or_nothing
from shallowfast._base.network import read_training_images
from shallowfast._data.labels import check_labels
from shallowfast._linalg.histograms import BlockNorm
from shallowfast._support.checks import check_choice, is_sequence
from shallowfast._support.progress import progress
from shallowfast._support.threads import using_jobs
from shallowfast._support.types import FilterSizes, ImagesLike, Pair, Precision, Seed
from shallowfast.classify.svm import ShallowClassifier, check_cost, train
from shallowfast.features.hashing import MeanRemoval, PLSNet, clustered_networks
from shallowfast.models import Ensemble

_NETWORK_PARAMETERS = inspect.signature(PLSNet).parameters.keys() - {"n_jobs", "verbose"}
# A hard margin makes each member a little worse, and their errors far less alike.
_MIN_AUTO_COST = 8.0


class ClusteredPLSNetClassifier(ModelClassifier):
    """PLSNets that each learn from one set of clustered patches (Hasegawa and Hotta 2017).

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
    n_clusters : int or tuple of int, default=(5, 1)
        Clusters of each class's patches, one entry per stage; stages left out have 1. The number
        of members is their product.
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

    model_: Ensemble
    members_: list[ShallowClassifier]

    def __init__(
        self,
        n_filters: int | Sequence[int] = (8, 8),
        filter_size: FilterSizes = 5,
        block_size: Pair | None = None,
        block_overlap: float = 0.5,
        *,
        grid: Pair | None = None,
        pyramid: Sequence[int] | None = None,
        norm: BlockNorm = None,
        remove_mean: MeanRemoval = None,
        separable: bool = False,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        n_clusters: int | Sequence[int] = (5, 1),
        combined_with: Sequence[Mapping[str, Any]] | None = None,
        voting: Literal["scores", "majority"] = "scores",
        n_patches: int = 200_000,
        C: float | Literal["auto", "cv"] = "auto",
        flip: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    @all_or_nothing
    def fit(self, X: ImagesLike, y: ArrayLike) -> Self:
        """Train the members, one after another."""
        check_choice("voting", self.voting, ("scores", "majority"))
        check_cost(self.C)
        images = read_training_images(self, X, self.image_shape)
        images.require_finite()
        classes, labels = check_labels(y, images.count, type(self).__name__)
        self.members_ = []
        with using_jobs(self.n_jobs):
            networks = [
                clustered_networks(template, images, labels, self.n_clusters, self.n_patches)
                for template in self._templates()
            ]
            with progress("Training members", len(networks[0]), self.verbose) as advance:
                for own in zip(*networks, strict=True):
                    frozen = [FrozenEstimator(net) for net in own]
                    member = ShallowClassifier(
                        frozen, self.C, self.flip, random_state=self.random_state
                    )
                    train(member, images, classes[labels], min_auto_cost=_MIN_AUTO_COST)
                    self.members_.append(member.set_params(C=member.C_))
                    advance(1)
        self.model_ = Ensemble(classes, tuple(x.model_ for x in self.members_), self.voting)
        return self

    def _templates(self) -> list[PLSNet]:
        shared = {name: getattr(self, name) for name in _NETWORK_PARAMETERS}
        others: Any = [] if self.combined_with is None else self.combined_with
        if not is_sequence(others) or not all(isinstance(changes, dict) for changes in others):
            raise ValueError(
                f"combined_with must be a list of dicts of parameters, not {others!r}."
            )
        return [PLSNet(**shared), *(PLSNet(**shared).set_params(**changes) for changes in others)]

    def _parts(self) -> list[BaseEstimator]:
        return list(getattr(self, "members_", None) or self._templates())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.classifier_tags.poor_score = True  # on rows of two numbers, which are no images
        return tags
