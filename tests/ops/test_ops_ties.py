"""Responses that are exactly zero in real arithmetic give a 0 bit on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oracles
import shallowfast as sf
from shallowfast import ops


def dct(size):
    rows = np.cos(np.pi * np.arange(3)[:, None] * (np.arange(size) + 0.5) / size)
    return np.einsum("ai,bj->abij", rows, rows).reshape(9, 1, size, size)[1:]


def odd_gabors():
    y, x = np.mgrid[-3:4, -3:4]
    waves = [np.sin(x * np.cos(angle) + y * np.sin(angle)) for angle in (0.3, 1.1, 2.0)]
    return (np.exp(-(x**2 + y**2) / 8) * waves)[:, None]


GENERIC = np.random.default_rng(0).normal(size=(3, 1, 5, 5))
NETWORKS = {
    "dct": ([dct(5), dct(5)], False),
    "separable dct": ([dct(5), dct(4)], True),
    "unequal norms": ([dct(3) * 10.0 ** np.arange(-4, 4).reshape(8, 1, 1, 1), dct(3)], True),
    "gabor": ([odd_gabors(), odd_gabors()], False),
    "dct, then generic": ([dct(5), GENERIC], False),
    "scaled integers": ([np.array([[[[2, 3], [-9, 4]]]]) / 7], False),
}


def blocky(rng, shape):
    """Return an image with few levels and flat blocks, on which ties are common."""
    return np.kron(rng.integers(0, 4, shape), np.ones((1, 3, 7, 1)))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("gain", [1, 1 / 255, 1e20])
def test_ties_give_zero_bits(isa, rng, name, gain):
    stages, separable = NETWORKS[name]
    X = blocky(rng, (2, 12, 7, 1)) + 1
    X[0, :18] = X[0, :18, :1]  # stripes
    X[1, :20, :, 0] = 1 + 2 * (np.indices((20, 49)).sum(axis=0) % 2)  # a chessboard
    thresholds = oracles.tie_thresholds(X, stages)
    assert (np.abs(oracles.responses(X, stages)) < 1e-6 * thresholds).mean() > 0.01
    codes = ops.hash_codes(X * gain, stages, separable=separable)
    surely, maybe = (oracles.hash_codes(X, stages, share * thresholds) for share in (2, 1e-6))
    assert_array_equal(codes & surely, surely)
    assert_array_equal(codes | maybe, maybe)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_threshold_depends_only_on_the_pixels_that_a_response_reads(isa, rng, channels):
    X = rng.uniform(1, 2, (1, 90, 410, channels)).astype(np.float32)
    X[rng.random(X.shape) < 0.002] = -1e8
    corner = np.zeros((1, channels, 4, 3))
    corner[0, 0, 0, 0] = 1e-3
    # The response is one pixel, and a bit is 0 where the threshold has met a larger one.
    stages = [corner, corner[:, :1, :3, :2]]
    expected = oracles.hash_codes(X, stages, oracles.tie_thresholds(X, stages))
    assert 0.5 < expected.mean() < 0.96
    for n_jobs in (1, 7):
        assert_array_equal(ops.hash_codes(X, stages, n_jobs=n_jobs), expected)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("separable", [False, True])
def test_dctnet_has_the_codes_of_the_baseline(isa, rng, separable, precision):
    X = blocky(rng, (8, 8, 4, 1))
    net = sf.DCTNet(separable=separable, precision=precision).fit(X)
    codes = net.encode(X)
    sf._core.set_isa("baseline")
    assert oracles.differing_bits(net.encode(X), codes, 8) < 1e-4
