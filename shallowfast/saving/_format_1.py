"""The migration from format 1, which stored estimators' attributes in place of their models.

Parts are migrated before what holds them, so each function sees today's objects inside its state.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from shallowfast._base.sources import features_of
from shallowfast._linalg.histograms import Blocks
from shallowfast._support.checks import check_pair
from shallowfast.classify import Gallery
from shallowfast.models import (
    CalibratedClassifier,
    CodeRows,
    Coding,
    DualWeights,
    Ensemble,
    Flow,
    HashModel,
    ImageInput,
    Layer,
    LinearClassifier,
    PanelWeights,
    PixelScale,
    PooledModel,
    Projection,
)
from shallowfast.saving._typed import build

State = dict[str, Any]

RENAMED = {"ClusteredMember": "ShallowClassifier"}
# What was stored for each part of a fitted estimator, and what stands for it now.
PARTS: dict[str, Any] = {
    "Blocks": lambda **fields: build(Blocks, **fields),
    "Flow": lambda filters_, **fields: build(Flow, filters_=tuple(filters_), **fields),
    "WeightModel": lambda weights: build(PanelWeights, values=weights),
    "GramModel": lambda sample, duals: build(DualWeights, rows=sample, duals=duals),
    "StoredMatrix": lambda values: values,
    "CodeMatrix": lambda **fields: build(CodeRows, **fields),
}
_HASH_NETWORKS = "PCANet RandNet DCTNet LDANet OSNet DCCNet PLSNet CFRELM DFSNet CCANet".split()  # noqa: SIM905
_ALPHAS = {"soft_threshold": 0.25, "sparse": 1.0, "llc": 1e-4}


def migrate(name: str, parameters: State, state: State) -> None:
    """Turn an estimator's stored parameters and state into today's, in place."""
    if name == "AutoClassifier":
        parameters["class_weight"] = None
    if not state:
        return
    if name == "ImagePipeline":
        state["coarse_jpeg_"] = True
    elif name in _MODELS:
        state["model_"] = _MODELS[name](SimpleNamespace(**parameters), state)
    if name == "ClusteredMember":
        parameters["C"] = state["C_"]


def _input(net: Any, state: State, **fields: Any) -> ImageInput:
    return build(
        ImageInput,
        channels=state.pop("n_channels_"),
        size=state.pop("image_size_"),
        image_shape=None if net.image_shape is None else tuple(net.image_shape),
        **fields,
    )


def _hash(net: Any, state: State) -> HashModel:
    blocks = state.pop("blocks_")
    flows = state.pop("flows_", None) or [PARTS["Flow"](state.pop("filters_"), name="")]
    return build(
        HashModel,
        input=_input(
            net,
            state,
            takes_any_size=net.grid is not None or bool(blocks.pyramid),
            takes_two_views=not isinstance(getattr(net, "views", ""), str),
        ),
        flows=tuple(flows),
        n_filters=tuple(state.pop("n_filters_")),
        blocks=blocks,
        separable=net.separable,
        precision=net.precision,
        pool_size=getattr(net, "pool_size", 1),
        settles_ties=False,  # Its classifier has learned the bits that rounding gave.
    )


def _coding(net: Any) -> Coding:
    if hasattr(net, "bandwidth"):
        return Coding("cosine")
    if hasattr(net, "lcn_window"):
        return build(Coding, name="rectifier", parameter=0.01, contrast_window=net.lcn_window or 0)
    alpha = _ALPHAS.get(net.coding, 0) if net.alpha is None else net.alpha
    return build(Coding, name=net.coding, parameter=float(alpha), n_neighbors=net.n_neighbors)


def _pooled(net: Any, state: State) -> PooledModel:
    names = "filters_", "biases_", "dictionaries_", "whitenings_", "contrast_floors_"
    stored, projections = list(zip(*map(state.pop, names), strict=True)), state.pop("projections_")
    layers = []
    for depth, (filters, biases, atoms, whitening, floor) in enumerate(stored):
        second_order = net.second_order is not None and depth + 1 == len(stored)
        layer = build(
            Layer,
            filters=filters,
            biases=biases,
            atoms=atoms,
            whitening=whitening,
            contrast_floor=float(floor),
            stride=(1, 1) if depth else check_pair("stride", net.stride),
            coding=Coding("linear") if second_order else _coding(net),
            second_order=second_order,
            takes_root=net.sqrt,
            projection=projections[depth] if depth < len(projections) else None,
        )
        layers.append(layer)
    low, high, median_peak = map(float, state.pop("pixel_scale_"))
    standard = state.pop("feature_means_", None), state.pop("feature_scales_", None)
    scale = PixelScale(low, high, median_peak)
    return build(
        PooledModel,
        input=_input(net, state, takes_any_size=True, scale=scale),
        layers=tuple(layers),
        subsample=net.subsample,
        grids=tuple(check_pair("pyramid", level) for level in net.pyramid),
        pooling=net.pooling,
        center_bias=None if net.center_bias is None else float(net.center_bias),
        resolution=net.resolution,
        symmetry=net.symmetry,
        precision=net.precision,
        unit_length=net.norm == "l2",
        standard=standard if net.norm == "standard" else None,
    )


def _svm(svm: Any, state: State) -> LinearClassifier:
    return build(
        LinearClassifier,
        classes=state.pop("classes_"),
        features=tuple(features_of(net, state.get("n_features_in_")) for net in state["nets_"]),
        weights=tuple(state.pop("models_")),
        intercept=state.pop("intercept_"),
        flip=svm.flip,
    )


def _ensemble(clustered: Any, state: State) -> Ensemble:
    members = tuple(member.model_ for member in state["members_"])
    return build(Ensemble, classes=state.pop("classes_"), members=members, voting=clustered.voting)


def _whitened(_: Any, state: State) -> Projection:
    del state["n_components_"]
    features = features_of(state["net_"], state.get("n_features_in_"))
    return build(
        Projection, features=features, weights=state["model_"], offset=state.pop("offset_")
    )


def _nearest(nearest: Any, state: State) -> Gallery:
    return build(
        Gallery,
        classes=state.pop("classes_"),
        features=features_of(state["net_"], state.get("n_features_in_")),
        rows=state.pop("gallery_"),
        sizes=state.pop("gallery_sizes_"),
        labels=state.pop("labels_"),
        metric=nearest.metric,
    )


def _automatic(_: Any, state: State) -> CalibratedClassifier:
    classes, offsets = state.pop("classes_"), state.pop("offsets_")
    # Format 1 has no figures for each class.
    state.update(
        n_near_copies_=0,
        class_sizes_=np.zeros(len(classes), int),
        recall_=np.full(len(classes), np.nan),
        estimated_balanced_accuracy_=math.nan,
        beats_guessing_=False,
        held_out_rows_=np.empty(0, int),
        held_out_scores_=np.empty((0, len(offsets)), np.float32),
    )
    linear, gain = state["best_estimator_"].model_, state.pop("gain_")
    return build(CalibratedClassifier, classes=classes, linear=linear, gain=gain, offsets=offsets)


_MODELS = {
    **dict.fromkeys(_HASH_NETWORKS, _hash),
    **dict.fromkeys(["KMeansNet", "CosineCKN", "CDSAE"], _pooled),
    **dict.fromkeys(["ShallowClassifier", "ClusteredMember"], _svm),
    "ClusteredPLSNetClassifier": _ensemble,
    "WhitenedPCA": _whitened,
    "NearestNeighborClassifier": _nearest,
    "AutoClassifier": _automatic,
}
