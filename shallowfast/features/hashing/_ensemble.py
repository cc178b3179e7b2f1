"""The fitted networks of an ensemble, one for each set of clustered patches."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone

from shallowfast._data.images import Images
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_integer, is_sequence
from shallowfast.features.hashing._banks import stacked_filters
from shallowfast.features.hashing._clustering import branches
from shallowfast.features.hashing._network import black_level
from shallowfast.features.hashing._supervised import PLSNet
from shallowfast.models import Flow

_MAX_MEMBERS = 1000


def clustered_networks(
    template: PLSNet, images: Images, labels: np.ndarray, n_clusters: Any, n_patches: int
) -> list[PLSNet]:
    """Return a fitted clone of the template for each choice of one cluster in every stage."""
    make_model, level = template._model_maker(images), black_level(images)
    first = template._first_stage(images.minus(level), labels)
    given = list(n_clusters) if is_sequence(n_clusters) else [n_clusters]
    clusters = tuple(check_integer("Each entry of n_clusters", count) for count in given)
    if math.prod(clusters[len(first.counts) :]) > 1 or math.prod(clusters) > _MAX_MEMBERS:
        raise ValueError(
            f"n_clusters={n_clusters!r} may have one entry for each of the "
            f"{len(first.counts)} stage(s), and make at most {_MAX_MEMBERS} members."
        )
    clusters += (1,) * len(first.counts)
    n_patches, networks = check_integer("n_patches", n_patches), []
    with serial_blas():
        for finished in branches(first, clusters, n_patches, "ClusteredPLSNetClassifier"):
            networks.append(clone(template))
            networks[-1].model_ = make_model([Flow("", tuple(stacked_filters(finished)))], level)
    return networks
