"""What the fitted classifiers and embeddings must hold, and how it must fit their networks."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from shallowfast._base.sources import unfrozen
from shallowfast._data.filters import MAX_BITS, code_dtype
from shallowfast._data.images import check_image_shape
from shallowfast._linalg.distances import METRICS
from shallowfast._linalg.histograms import Blocks
from shallowfast._linalg.matrices import CodeMatrix, StoredMatrix, panel_shape
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.expect import (
    FLOATS,
    expect,
    expect_array,
    expect_classes,
    expect_indices,
    expect_inputs,
    expect_list,
    expect_type,
)
from shallowfast.classify import VOTINGS, ClusteredMember
from shallowfast.classify.svm import ShallowClassifier
from shallowfast.features import WhitenedPCA
from shallowfast.features.embedding import GraphEmbedding
from shallowfast.features.hashing import HashNetwork
from shallowfast.features.pooled import KMeansNet, PooledNetwork
from shallowfast.io import CHANNELS, WHITE_OF_BITS, check_preparation
from shallowfast.models import GramModel, WeightModel
from shallowfast.saving._networks import hash_width, pooled_width


def make_stored_matrix(values: Any) -> StoredMatrix:
    expect_array("values", values, np.float32, None, None, or_sparse=True)
    return StoredMatrix(values, 1)


def make_code_matrix(codes: Any, blocks: Any, bits: Any) -> CodeMatrix:
    bits = check_integer("bits", bits, 1, MAX_BITS)
    expect_type("blocks", blocks, Blocks)
    expect_array("codes", codes, code_dtype(bits), None, None, None, None)
    expect(int(codes.max()) >> bits == 0, f"the codes have more than {bits} bits")
    return CodeMatrix(np.ascontiguousarray(codes), blocks, bits, 1)


def check_shallow_classifier(model: Any) -> None:
    classes = expect_classes(model)
    outputs = 1 if classes == 2 else classes
    check_choice("flip", model.flip, (False, True))
    check_number("C_", model.C_)
    check_integer("n_iter_", model.n_iter_, 0)
    expect_type("duality_gap_", model.duality_gap_, float, np.floating)
    expect_array("intercept_", model.intercept_, FLOATS, outputs)
    expect_list("nets_", model.nets_)
    expect_list("models_", model.models_, len(model.nets_))
    expect_array("scales_", model.scales_, FLOATS, len(model.nets_))
    for net, linear in zip(model.nets_, model.models_, strict=True):
        _check_linear(linear, _source_width(model, net), outputs)


def check_auto_classifier(model: Any) -> None:
    expect_inputs(model)
    expect_classes(model)
    chosen = model.best_estimator_
    expect_type("best_estimator_", chosen, ShallowClassifier)
    expect(
        np.array_equal(vars(chosen).get("classes_", ()), model.classes_),
        "best_estimator_ has other classes",
    )
    for net in chosen.nets_:
        expect_type("A chosen network", net, KMeansNet)
    if model.image_shape is not None:
        check_image_shape(model.image_shape)
    check_number("gain_", model.gain_)
    expect_array("offsets_", model.offsets_, FLOATS, len(chosen.intercept_))
    expect_type("estimated_accuracy_", model.estimated_accuracy_, float)
    check_integer("n_held_out_", model.n_held_out_, 0)
    check_integer("n_compared_", model.n_compared_, 0)


def check_clustered_classifier(model: Any) -> None:
    expect_inputs(model)
    expect_classes(model)
    check_choice("voting", model.voting, VOTINGS)
    expect_list("members_", model.members_)
    for member in model.members_:
        expect_type("A member", member, ClusteredMember)
        expect(
            np.array_equal(vars(member).get("classes_", ()), model.classes_),
            "a member has other classes",
        )
        for net in member.nets_:
            expect_type("A member's network", getattr(net, "estimator", None), HashNetwork)


def check_whitened_pca(model: Any) -> None:
    count = check_integer("n_components_", model.n_components_)
    expect_array("explained_variance_", model.explained_variance_, FLOATS, count)
    expect_array("offset_", model.offset_, FLOATS, count)
    _check_linear(model.model_, _source_width(model, model.net_), count)


def check_nearest_neighbor(model: Any) -> None:
    gallery = model.gallery_
    expect_type("gallery_", gallery, StoredMatrix)
    expect(gallery.n_columns == _source_width(model, model.net_), "gallery_ has other features")
    if check_choice("metric", model.metric, METRICS) == "chi2":
        is_positive = sparse.issparse(gallery.values) and gallery.values.data.min(initial=1) > 0
        expect(is_positive, "a chi-square gallery must be sparse and positive")
    expect_indices("labels_", model.labels_, gallery.n_rows, expect_classes(model))
    expect_array("gallery_sizes_", model.gallery_sizes_, FLOATS, gallery.n_rows)


def check_dictionary(model: Any) -> None:
    model._check_parameters()
    atoms = model.atoms_
    count, _ = expect_array("atoms_", atoms, FLOATS, None, expect_inputs(model), or_sparse=True)
    expect_indices("atom_classes_", model.atom_classes_, count, expect_classes(model))
    _expect_cosines("atoms_", atoms.data if sparse.issparse(atoms) else atoms)
    if model.gram_ is not None:
        expect_array("gram_", model.gram_, atoms.dtype, count, count)
        _expect_cosines("gram_", model.gram_)
        # The solvers diverge on a Gram matrix that is not the atoms'. One product tells.
        signs = np.random.default_rng(0).choice([-1, 1], count).astype(atoms.dtype)
        errors = model.gram_ @ signs - atoms @ (signs @ atoms)
        expect(np.abs(errors).max() < 0.02 * count**0.5, "gram_ is not that of atoms_")


def check_projected_dictionary(model: Any) -> None:
    check_dictionary(model)
    count, width = model.atoms_.shape
    dtype, width = (np.float64, count) if model._is_kernel_form() else (model.atoms_.dtype, width)
    expect_array("projection_", model.projection_, dtype, count, width)


def check_embedding(model: Any) -> None:
    model._check_parameters()
    count, width = check_integer("n_components_", model.n_components_), expect_inputs(model)
    expect_array("components_", model.components_, FLOATS, count, width)
    expect_array("mean_", model.mean_, FLOATS, width)


def check_image_pipeline(model: Any) -> None:
    expect_type("estimator", model.estimator, BaseEstimator)
    expect_type("estimator_", model.estimator_, BaseEstimator)
    check_is_fitted(model.estimator_)
    expect_type("size_", model.size_, int, tuple, type(None))
    check_preparation(
        model.size_, model.crop_, check_choice("color_", model.color_, (*CHANNELS, None))
    )
    expect_type("white_", model.white_, int, type(None))
    expect(model.white_ in (None, 1, *WHITE_OF_BITS.values()), "white_ is no known scale")


def _expect_cosines(name: str, values: np.ndarray) -> None:
    peak = max(-values.min(initial=0), values.max(initial=0))
    expect(peak < 1.01, f"{name} must come from vectors of unit norm")


def _source_width(owner: Any, net: Any) -> int:
    """Return the number of features that an estimator gets from one of its networks."""
    width = expect_inputs(owner)
    expect((net is None) == (owner.net is None), "net and the fitted networks disagree")
    width = width if net is None else _output_width(net)
    expect(width, "the number of features is unknown, or a network is not a fitted transformer")
    return width or 0


def _output_width(transformer: Any) -> int | None:
    match unfrozen(transformer):
        case HashNetwork(n_channels_=_) as net:
            return hash_width(net)
        case PooledNetwork(n_channels_=_) as net:
            return pooled_width(net)
        case WhitenedPCA(n_components_=count) | GraphEmbedding(n_components_=count):
            return count
        case Pipeline(steps=steps):
            active = [step for _, step in steps if step not in (None, "passthrough")]
            return _output_width(active[-1]) if active else None
    return None


def _check_linear(linear: Any, width: int, outputs: int) -> None:
    expect_type("A linear model", linear, WeightModel, GramModel)
    if isinstance(linear, WeightModel):
        panels, lanes = panel_shape(outputs)
        expect_array("weights", linear.weights, np.float32, panels, width, lanes)
    else:
        expect_type("sample", linear.sample, StoredMatrix, CodeMatrix)
        expect(linear.sample.n_columns == width, "the sample has other features than its network")
        expect_array("duals", linear.duals, FLOATS, linear.sample.n_rows, outputs)
