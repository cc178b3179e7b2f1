"""The hash networks and the pooled networks."""

import functools
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin_min

import shallowfast as sf
from harness import Peers, agree, peer_module
from peers import numpy_peer
from shallowfast import _core
from suites.sweep.draws import Draw
from suites.sweep.kernels import block_options, filter_size, same_counts
from suites.sweep.trials import Trial, same_span, subject

FIXED_NETWORKS = ("RandNet", "DCTNet")
HASH_NETWORKS = [
    x for x in sf.__all__ if hasattr(getattr(sf, x), "encode") and x not in FIXED_NETWORKS
]


def hash_problem(
    draw: Draw, network: type, work: float = 1e9, max_bits: int = 16
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return an unfitted network, and images that cost it about so many multiply-adds."""
    channels = draw.channels()
    side = draw.between(3, 5, 15 if channels == 1 else 9 if channels == 3 else 5, "filter")
    bits = draw.between(4, 8, min(max_bits, side**2 - 1), "bits")
    maps = draw.between(2, 8, min(40, channels * (side**2 - 1)), "maps")
    pixels = work / (maps * (bits + channels) * (side**2 + 25) + (channels * side**2) ** 2 / 8)
    size = draw.size(side + 4, pixels / 8)
    n = draw.count(8, min(100_000, pixels / math.prod(size)))
    X, y = draw.labelled(n, size, channels, draw.between(2, 4, min(1000, n // 4), "classes"))
    return network((maps, bits), side, image_shape=X.shape[1:], **block_options(draw, size)), X, y


def numpy_kernels() -> Any:
    """Return a context in which the learners run on NumPy's patch matrices and BLAS."""
    return mock.patch.multiple(
        _core, patch_moments=numpy_peer.patch_moments, correlate=numpy_peer.correlate
    )


def torch_transforms(net: Any, X: np.ndarray) -> Peers:
    forms = peer_module("hash_peers").transformers(net, len(X))
    return {name: functools.partial(form, X) for name, form in forms.items()}


@subject(*HASH_NETWORKS, draws=1)
def hash_network(draw: Draw) -> Iterator[Trial]:
    """Learning is beside the same learner on NumPy's patch matrices and BLAS."""
    net, X, y = hash_problem(draw, getattr(sf, draw.name))

    def first_filters() -> np.ndarray:
        fitted = clone(net).fit(X, y)
        return getattr(fitted, "flows_", [fitted])[0].filters_[0]

    def on_numpy() -> np.ndarray:
        with numpy_kernels():
            return first_filters()

    yield Trial("fit", first_filters, lambda: {"NumPy im2col and BLAS": on_numpy}, same_span)
    net.fit(X, y)
    yield Trial(
        "transform", lambda: net.transform(X), lambda: torch_transforms(net, X), same_counts
    )


@subject(*FIXED_NETWORKS, draws=1)
def fixed_network(draw: Draw) -> Iterator[Trial]:
    """These learn nothing, so the peer is handed their filters."""
    net, X, _ = hash_problem(draw, getattr(sf, draw.name))
    peers = functools.partial(torch_transforms, net, X)
    yield Trial("fit_transform", lambda: net.fit_transform(X), peers, same_counts)


def _dictionary_trial(draw: Draw, net: Any, X: np.ndarray) -> Trial:
    size, count = net.filter_size, net.n_features
    if isinstance(net, sf.CDSAE):
        sides = functools.cache(
            lambda: peer_module("pooled_peers").autoencoder_sides(
                X, min(net.n_patches, 2000), size, min(count, 300), draw.threads
            )
        )
        check = functools.partial(np.testing.assert_allclose, rtol=0.05)
        return Trial("fit, the autoencoder", lambda: sides()[0](), lambda: sides()[1](), check)
    bare = clone(net).set_params(norm=None)
    patches = functools.partial(
        numpy_peer.whitened_patches, X, size, net.n_patches, net.normalize_patches, net.whitening
    )
    if isinstance(net, sf.CosineCKN):
        return Trial(
            "fit",
            lambda: np.linalg.eigvalsh(bare.fit(X).whitenings_[0][:, :-1]),
            lambda: {"NumPy": lambda: np.linalg.eigvalsh(patches()[1])},
            functools.partial(np.testing.assert_allclose, rtol=0.3),
        )

    def same_error(*dictionaries: np.ndarray) -> None:
        rows = patches()[0][:2000]
        ours, theirs = (pairwise_distances_argmin_min(rows, x)[1].mean() for x in dictionaries)
        assert ours < 1.1 * theirs

    return Trial(
        "fit",
        lambda: bare.fit(X).dictionaries_[0].reshape(count, -1),
        lambda: {"scikit-learn": lambda: numpy_peer.mini_batch_centroids(patches()[0], count)},
        same_error,
    )


@subject("CDSAE", "KMeansNet", "CosineCKN")
def pooled_network(draw: Draw) -> Iterator[Trial]:
    channels, count = draw.channels(), draw.between(16, 256, 1600, "filters")
    side = filter_size(draw, 3) if channels == 1 else draw.between(2, 6, 9, "filter")
    work = count * (channels * side**2 + 40)
    X = draw.images(3e9 / work, channels, max(side + 8, 24), square=True)
    most = len(X) * (X.shape[1] - side + 1) ** 2
    count, n_patches = min(count, most // 8), min(most, int(2e9 / work), 100_000)
    net = getattr(sf, draw.name)(count, side, pooling="mean", n_patches=n_patches)
    net.set_params(image_shape=X.shape[1:])
    yield _dictionary_trial(draw, net, X)
    if isinstance(net, sf.CDSAE):  # the speed does not depend on how well the filters were learned
        net.set_params(sampling="random", n_patches=500, tol=0.5)
    net.fit(X if len(X) > 1 else np.concatenate([X, X[:, ::-1]]))  # one image has no spread
    yield Trial(
        "transform",
        lambda: net.transform(X),
        lambda: peer_module("pooled_peers").transforms(net, X, draw.threads),
        functools.partial(agree, share=0.02),
        multiply_adds=most * net.filters_[0].size,
    )
