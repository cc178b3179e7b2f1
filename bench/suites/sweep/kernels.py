"""The functions of `shallowfast.ops`."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness import Peers, agree, peer_module
from peers import numpy_peer, sparse_peers
from shallowfast import ops
from suites.sweep.draws import Draw
from suites.sweep.trials import Trial, subject


def filter_size(draw: Draw, least: int = 2) -> int:
    return draw.between(least, 5, 15, "filter")


def same_bits(ours: np.ndarray, theirs: np.ndarray) -> None:
    assert np.bitwise_count(ours ^ theirs).mean() < 0.02


def same_counts(ours: object, theirs: object) -> None:
    """A response within rounding of zero may move a pixel to another bin."""
    rows = slice(None, None, -(-ours.shape[0] // 8))
    assert abs(ours[rows] - theirs[rows]).sum() < 0.1 * ours[rows].sum()


def block_options(draw: Draw, size: tuple[int, int]) -> dict[str, int]:
    if draw.pick((True, False)):
        return {"grid": draw.between(1, 4, 8, "grid")}
    return {"block_size": 2 * draw.between(max(2, min(size) // 32), 4, min(size) // 2, "step")}


@subject("extract_patches", draws=4)
def extract_patches(draw: Draw) -> Iterator[Trial]:
    size, stride, channels = filter_size(draw), draw.pick((1, 2, 4), "stride"), draw.channels()
    X = draw.images(2e7 / channels / max(size / stride, 1) ** 2, channels, size)

    def with_numpy() -> np.ndarray:
        windows = sliding_window_view(X, (size, size), axis=(1, 2))[:, ::stride, ::stride]
        return windows.astype(np.float32, order="C")

    def with_torch() -> np.ndarray:
        planes = peer_module("hash_peers").as_planes(X)
        windows = planes.unfold(2, size, stride).unfold(3, size, stride)
        return windows.permute(0, 2, 3, 1, 4, 5).contiguous().numpy()

    peers = {"NumPy": with_numpy, "PyTorch": with_torch}
    yield Trial("", lambda: ops.extract_patches(X, size, stride), lambda: peers, agree, X)


@subject("patch_moments", draws=4)
def patch_moments(draw: Draw) -> Iterator[Trial]:
    channels = draw.channels()
    size = draw.between(2, 5, 15 if channels < 12 else 9, "filter")
    X = draw.images(6e9 / (channels * size**2 + 30) ** 2, channels, size)
    peer = functools.partial(
        numpy_peer.patch_moments, X, [], False, size, size, False, draw.threads
    )
    yield Trial(
        "",
        lambda: ops.patch_moments(X, size).second,
        lambda: {"NumPy im2col and BLAS": lambda: peer()[0, 1:]},
        agree,
    )


@subject("correlate", draws=4)
def correlate(draw: Draw) -> Iterator[Trial]:
    size, channels, count = filter_size(draw), draw.channels(), draw.between(1, 8, 40, "filters")
    filters = draw.rng.standard_normal((count, channels, size, size), np.float32)
    X = draw.images(min(2e7 / (count + channels), 1e9 / filters.size), channels)

    def peers() -> Peers:
        found = peer_module("hash_peers").correlations(X, filters)
        if channels == 1:
            found |= peer_module("opencv_peer").correlations(X[..., 0], filters[:, 0], draw.threads)
        return found

    work = X[..., 0].size * filters.size
    yield Trial("", lambda: ops.correlate(X, filters), peers, agree, X, work)


@subject("separable_correlate", draws=4)
def separable_correlate(draw: Draw) -> Iterator[Trial]:
    size, channels, count = filter_size(draw), draw.channels(), draw.pick((1, 4, 8), "filters")
    X = draw.images(2e7 / (count * channels), channels)
    factors = [draw.rng.standard_normal((count, x), np.float32) for x in (size, size, channels)]
    yield Trial(
        "",
        lambda: ops.separable_correlate(X, *factors),
        lambda: peer_module("opencv_peer").separable_correlations(X, *factors, draw.threads),
        agree,
        X,
    )


@subject("hash_codes", draws=4)
def hash_codes(draw: Draw) -> Iterator[Trial]:
    size, channels = filter_size(draw), draw.channels()
    shapes = (draw.between(2, 8, 40, "maps"), channels), (draw.between(4, 8, 16, "bits"), 1)
    filters = [draw.rng.standard_normal((*x, size, size), np.float32) for x in shapes]
    work = filters[0].size + len(filters[0]) * filters[1].size
    X = draw.images(min(1e9 / work, 2e7 / (shapes[0][0] * shapes[1][0])), channels)
    yield Trial(
        "",
        lambda: ops.hash_codes(X, filters),
        lambda: peer_module("hash_peers").encoders(X, filters),
        same_bits,
        multiply_adds=work * X[..., 0].size,
    )


@subject("block_histograms", draws=4)
def block_histograms(draw: Draw) -> Iterator[Trial]:
    bits, maps = draw.between(4, 8, 16, "bits"), draw.between(1, 8, 40, "maps")
    X = draw.images(3e6 / maps, 1)
    filters = [draw.rng.standard_normal((count, 1, 5, 5)) for count in (maps, bits)]
    codes = ops.hash_codes(X, [x - x.mean(axis=(2, 3), keepdims=True) for x in filters])
    options = block_options(draw, X.shape[1:3])
    yield Trial(
        "",
        lambda: ops.block_histograms(codes, bits, **options),
        lambda: peer_module("hash_peers").counters(codes, bits, options),
        same_counts,
        codes,
    )


def _maps(draw: Draw) -> np.ndarray:
    count = draw.between(1, 64, 1200, "maps")
    maps = draw.images(1e7 / count, count).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(maps, np.float32) if draw.pick((True, False), "packed") else maps


@subject("local_contrast_normalize", draws=4)
def local_contrast_normalize(draw: Draw) -> Iterator[Trial]:
    maps = _maps(draw)
    yield Trial(
        "",
        lambda: ops.local_contrast_normalize(maps),
        lambda: peer_module("pooled_peers").contrast_normalisers(maps, draw.threads),
        agree,
        maps,
    )


@subject("pyramid_pool", draws=4)
def pyramid_pool(draw: Draw) -> Iterator[Trial]:
    maps, pooling = _maps(draw), draw.pick(("mean", "max"), "pooling")
    yield Trial(
        "",
        lambda: ops.pyramid_pool(maps, pooling=pooling),
        lambda: peer_module("pooled_peers").pyramid_poolers(maps, pooling),
        agree,
        maps,
    )


@subject("saliency")
def saliency(draw: Draw) -> Iterator[Trial]:
    size = draw.size(32, 70**2)
    X = draw.labelled(draw.count(1, 3e7 / math.prod(size) ** 2), size, draw.channels(), 1)[0]
    yield Trial(
        "",
        lambda: ops.saliency(X),
        lambda: peer_module("pooled_peers").saliencies(X, draw.threads),
        agree,
    )


@subject("soft_threshold", draws=4)
def soft_threshold(draw: Draw) -> Iterator[Trial]:
    x = draw.images(1e7, 1)
    dtype = np.result_type(x, np.float32)
    weights = draw.rng.random(x.shape).astype(dtype) if draw.pick((0, 1), "weighted") else None

    def with_numpy() -> np.ndarray:
        limits = dtype.type(100) if weights is None else 100 * weights
        clipped = np.minimum(x, limits)
        return np.subtract(x, np.maximum(clipped, -limits, out=clipped), out=clipped)

    def peers() -> Peers:
        import torch

        if weights is not None or x.dtype.kind != "f" or min(x.strides) < 0:
            return {"NumPy": with_numpy}
        shrink = torch.nn.functional.softshrink
        return {"NumPy": with_numpy, "PyTorch": lambda: shrink(torch.from_numpy(x), 100).numpy()}

    yield Trial("", lambda: ops.soft_threshold(x, 100, weights), peers, agree, (x, weights))


def _unit_rows(draw: Draw, n: int) -> np.ndarray:
    X = draw.labelled(n, draw.size(8, 48**2), 1, draw.between(2, 10, n // 2))[0]
    return sparse_peers.unit(X.astype(np.result_type(X, np.float32)))


@subject("lasso", draws=3)
def lasso(draw: Draw) -> Iterator[Trial]:
    atoms, alpha = draw.between(20, 300, 2000, "atoms"), draw.pick((0.01, 0.1, 0.003), "alpha")
    D, Y = np.split(_unit_rows(draw, atoms + draw.count(1, 2e5 / atoms)), [atoms])
    yield Trial(
        "",
        lambda: ops.lasso(Y, D, alpha),
        lambda: {"SPAMS": lambda: sparse_peers.spams_lasso(Y, D, alpha, draw.threads)},
        functools.partial(sparse_peers.same_objective, Y, D, alpha, rtol=1e-3),
    )


@subject("low_rank_representation")
def low_rank_representation(draw: Draw) -> Iterator[Trial]:
    Y = _unit_rows(draw, draw.count(8, 250))
    objective = functools.partial(sparse_peers.low_rank_objective, Y, 1.0)
    yield Trial(
        "",
        lambda: ops.low_rank_representation(Y, 1.0)[0],
        lambda: {"inexact ALM": lambda: sparse_peers.inexact_alm(Y, 1.0)},
        lambda ours, theirs: np.testing.assert_array_less(
            objective(ours), 1.002 * objective(theirs)
        ),
        exponent=3,
    )
