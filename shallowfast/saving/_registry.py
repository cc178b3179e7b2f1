"""Every class that a file can name, and the fields that are stored for it.

A name here is part of the format: it stays when its class is moved or renamed.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from shallowfast._linalg.histograms import Blocks
from shallowfast._linalg.matrices import CodeMatrix, StoredMatrix
from shallowfast.classify import (
    ClusteredMember,
    ClusteredPLSNetClassifier,
    NearestNeighborClassifier,
)
from shallowfast.classify.auto import AutoClassifier
from shallowfast.classify.sparse import CRC, SRC, LowRankSRC, WeightedLowRankSRC
from shallowfast.classify.svm import ShallowClassifier
from shallowfast.features import WhitenedPCA
from shallowfast.features.embedding import (
    LPP,
    MMC,
    NPE,
    SDE,
    USSL,
    FuzzyGraphEmbedding,
    FuzzySparseGraphEmbedding,
)
from shallowfast.features.hashing import (
    CFRELM,
    CCANet,
    DCCNet,
    DCTNet,
    DFSNet,
    Flow,
    LDANet,
    OSNet,
    PCANet,
    PLSNet,
    RandNet,
)
from shallowfast.features.pooled import CDSAE, CosineCKN, KMeansNet
from shallowfast.models import GramModel, WeightModel
from shallowfast.pipeline import ImagePipeline
from shallowfast.saving import _foreign, _models, _networks

# These parameters describe a machine, not a model. They load as their defaults.
LOCAL_PARAMETERS = frozenset({"n_jobs", "memory"})
_INPUTS = ("n_features_in_", "feature_names_in_")


@dataclass(frozen=True)
class State:
    """The attributes of a fitted estimator."""

    check: Callable[[Any], None]  # given the estimator with them set; raises ValueError
    required: tuple[str, ...]
    optional: tuple[str, ...] = _INPUTS
    take: Callable[[Any], dict[str, Any]] | None = None  # if they are not simply its attributes


@dataclass(frozen=True)
class Kind:
    cls: type
    state: State | None = None
    make: Callable[..., Any] | None = None  # checks the parameters, in place of the constructor
    only: tuple[str, ...] | None = None  # the parameters to store, if not all

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        names = self.only or inspect.signature(self.make or self.cls).parameters
        return tuple(name for name in names if name not in LOCAL_PARAMETERS)

    @property
    def attributes(self) -> tuple[str, ...]:
        return (*self.state.required, *self.state.optional) if self.state else ()


_IMAGES = ("n_channels_", "image_size_")
_HASH = State(_networks.check_hash_network, (*_IMAGES, "n_filters_", "blocks_", "filters_"))
_FLOWS = State(_networks.check_flow_network, (*_IMAGES, "n_filters_", "blocks_", "flows_"))
_LAYERS = ("dictionaries_", "filters_", "biases_", "whitenings_", "projections_")
_POOLED = State(
    _networks.check_pooled_network,
    (*_IMAGES, *_LAYERS, "contrast_floors_", "pixel_scale_"),
    (*_INPUTS, "feature_means_", "feature_scales_"),
)
_SVM = State(
    _models.check_shallow_classifier,
    ("classes_", "nets_", "models_", "intercept_", "scales_", "C_", "n_iter_", "duality_gap_"),
)
_VECTORS = ("n_features_in_",)
_ATOMS = (*_VECTORS, "classes_", "atoms_", "atom_classes_", "gram_")
_DICTIONARY = State(_models.check_dictionary, _ATOMS)
_EMBEDDING = State(_models.check_embedding, (*_VECTORS, "components_", "mean_", "n_components_"))

KINDS: dict[str, Kind] = {
    "PCANet": Kind(PCANet, _HASH),
    "RandNet": Kind(RandNet, _HASH),
    "DCTNet": Kind(DCTNet, _HASH),
    "LDANet": Kind(LDANet, _HASH),
    "OSNet": Kind(OSNet, _HASH),
    "DCCNet": Kind(DCCNet, _HASH),
    "PLSNet": Kind(PLSNet, _HASH),
    "CFRELM": Kind(CFRELM, replace(_HASH, check=_networks.check_pooling_hash_network)),
    "DFSNet": Kind(DFSNet, _FLOWS),
    "CCANet": Kind(CCANet, _FLOWS),
    "KMeansNet": Kind(KMeansNet, _POOLED),
    "CosineCKN": Kind(CosineCKN, _POOLED),
    "CDSAE": Kind(CDSAE, replace(_POOLED, required=(*_POOLED.required, "n_iter_"))),
    "ShallowClassifier": Kind(ShallowClassifier, _SVM),
    "ClusteredPLSNetClassifier": Kind(
        ClusteredPLSNetClassifier,
        State(_models.check_clustered_classifier, ("classes_", "members_")),
    ),
    "AutoClassifier": Kind(
        AutoClassifier,
        State(
            _models.check_auto_classifier,
            (
                "classes_",
                "best_estimator_",
                "gain_",
                "offsets_",
                "estimated_accuracy_",
                "n_held_out_",
                "n_compared_",
            ),
            (
                *_INPUTS,
                "unvalidated_classes_",
                "n_near_copies_",
                "class_sizes_",
                "recall_",
                "estimated_balanced_accuracy_",
                "beats_guessing_",
                "held_out_rows_",
                "held_out_scores_",
            ),
        ),
    ),
    "WhitenedPCA": Kind(
        WhitenedPCA,
        State(
            _models.check_whitened_pca,
            ("net_", "n_components_", "explained_variance_", "offset_", "model_"),
        ),
    ),
    "NearestNeighborClassifier": Kind(
        NearestNeighborClassifier,
        State(
            _models.check_nearest_neighbor,
            ("net_", "classes_", "labels_", "gallery_", "gallery_sizes_"),
        ),
    ),
    "SRC": Kind(SRC, _DICTIONARY),
    "LowRankSRC": Kind(LowRankSRC, _DICTIONARY),
    "WeightedLowRankSRC": Kind(WeightedLowRankSRC, _DICTIONARY),
    "CRC": Kind(CRC, State(_models.check_projected_dictionary, (*_ATOMS, "projection_"))),
    "MMC": Kind(MMC, _EMBEDDING),
    "LPP": Kind(LPP, _EMBEDDING),
    "NPE": Kind(NPE, _EMBEDDING),
    "SDE": Kind(SDE, _EMBEDDING),
    "USSL": Kind(USSL, _EMBEDDING),
    "FuzzyGraphEmbedding": Kind(FuzzyGraphEmbedding, _EMBEDDING),
    "FuzzySparseGraphEmbedding": Kind(FuzzySparseGraphEmbedding, _EMBEDDING),
    "ImagePipeline": Kind(
        ImagePipeline,
        State(
            _models.check_image_pipeline,
            ("estimator_", "size_", "crop_", "color_", "white_"),
            ("coarse_jpeg_",),
        ),
    ),
    # Parts of fitted estimators.
    "ClusteredMember": Kind(ClusteredMember, _SVM),
    "Blocks": Kind(Blocks, make=_networks.make_blocks),
    "Flow": Kind(Flow),
    "WeightModel": Kind(WeightModel),
    "GramModel": Kind(GramModel),
    "StoredMatrix": Kind(StoredMatrix, make=_models.make_stored_matrix),
    "CodeMatrix": Kind(CodeMatrix, make=_models.make_code_matrix),
    # scikit-learn's parameters come and go, so those that are stored are spelled out.
    "FrozenEstimator": Kind(FrozenEstimator, make=_foreign.make_frozen),
    "Pipeline": Kind(Pipeline, make=_foreign.make_pipeline),
    "KNeighborsClassifier": Kind(
        KNeighborsClassifier,
        State(
            _foreign.refit_neighbors,
            (*_VECTORS, "classes_", "samples", "labels"),
            take=_foreign.neighbors_state,
        ),
        only=("n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric"),
    ),
    "LinearSVC": Kind(
        LinearSVC,
        State(_foreign.check_linear_svc, (*_VECTORS, "classes_", "coef_", "intercept_", "n_iter_")),
        only=(
            *("penalty", "loss", "dual", "tol", "C", "multi_class", "fit_intercept"),
            *("intercept_scaling", "class_weight", "verbose", "random_state", "max_iter"),
        ),
    ),
}
