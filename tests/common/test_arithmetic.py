"""The two faster ways to convolve: Winograd's strips, and bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import maximum_filter, minimum_filter
from sklearn.base import clone

import oracles
import shallowfast as sf
from shallowfast import _core


def zero_sum_filters(rng, *shape):
    filters = rng.standard_normal(shape)
    return (filters - filters.mean(axis=(-2, -1), keepdims=True)).astype(np.float32)


def awkward_cases(rng, sides, count):
    for _ in range(count):
        channels, (height, width) = rng.choice([1, 3]), rng.choice(sides, 2)
        first = zero_sum_filters(rng, rng.integers(1, 11), channels, *rng.integers(4, 12, 2))
        banks = (len(first),) * rng.integers(2)
        second = zero_sum_filters(rng, *banks, rng.integers(1, 17), 1, *rng.integers(4, 10, 2))
        yield rng.integers(0, 256, (1, height, width, channels)), [first, second]


def test_strips_equal_the_oracle(isa, rng):
    for X, filters in awkward_cases(rng, [4, 15, 31, 32, 47], 8):
        codes, bits = sf.ops.hash_codes(X, filters), filters[1].shape[-4]
        assert oracles.differing_bits(codes, oracles.hash_codes(X, filters), bits) < 1e-4


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_tiles_join_up_whatever_the_threads(isa, rng, precision):
    X = rng.uniform(0, 255, (2, 90, 210))
    filters = [zero_sum_filters(rng, 2, 1, 7, 9), zero_sum_filters(rng, 8, 1, 5, 5)]
    codes = sf.ops.hash_codes(X, filters, precision=precision, n_jobs=1)
    assert_array_equal(sf.ops.hash_codes(X[1:], filters, precision=precision, n_jobs=5), codes[1:])
    differing = np.bitwise_count(codes ^ oracles.hash_codes(X, filters)) / 8
    worst_line = max(differing.mean(axis=(0, 1, 2)).max(), differing.mean(axis=(0, 1, 3)).max())
    assert worst_line < (0.03 if precision == "int8" else 1e-3)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("size", [5, 7, 9])
def test_flat_patches_beside_edges_give_zero(isa, rng, precision, size):
    X = rng.uniform(1, 255, (3, 3, 3)).repeat(21, axis=1).repeat(21, axis=2)
    filters = [zero_sum_filters(rng, 8, 1, size, size)] * 2
    reach = {"size": (1, 2 * size - 1, 2 * size - 1), "mode": "constant"}
    flat = maximum_filter(X, **reach) == minimum_filter(X, **reach)
    codes = sf.ops.hash_codes(X, filters, precision=precision).transpose(0, 2, 3, 1)
    assert flat.any()
    assert not codes[flat].any()
    assert codes[~flat].any(axis=1).mean() > 0.95


def test_integer_filters_keep_their_exact_ties(isa, rng):
    X, filters = rng.integers(0, 3, (4, 32, 32)), rng.integers(-2, 3, (8, 1, 7, 7))
    filters[:, 0, 0, 0] -= filters.sum(axis=(1, 2, 3))
    assert_array_equal(sf.ops.hash_codes(X, [filters]), oracles.hash_codes(X, [filters]))


def byte_responses(maps, filters):
    """One stage in exact integers, on an image that is a single tile."""
    padded = np.pad(maps.astype(np.float32), [(0, 0), (0, 0), (1, 1), (1, 1)])
    gain = np.float32(126) / max(np.abs(np.diff(padded, axis=axis)).max() for axis in (2, 3))
    # The weight of a step is the sum of the weights beyond it: along its row, or in the rows below.
    steps = np.cumsum(filters[..., ::-1], axis=3, dtype=np.float64)[..., ::-1].copy()
    steps[..., 0] = np.cumsum(steps[:, :, ::-1, 0], axis=2)[:, :, ::-1]
    steps = np.rint(64 * steps / np.abs(steps).max(axis=(1, 2, 3), keepdims=True))
    steps[..., 0] = -np.diff(steps[..., 0], axis=2, append=0)
    return oracles.correlate(np.rint(maps.astype(np.float32) * gain), -np.diff(steps, append=0))


@pytest.mark.parametrize("vnni", [True, False])
def test_bytes_equal_their_oracle_exactly(isa, rng, vnni):
    _core.allow_vnni(vnni)
    try:
        for X, (first, second) in awkward_cases(rng, [1, 7, 16, 29, 45], 6):
            maps, bits = byte_responses(oracles.planes(X), first), second.shape[-4]
            banks = second if second.ndim == 5 else [second] * len(first)
            signs = [byte_responses(maps[:, [i]], bank)[0] > 0 for i, bank in enumerate(banks)]
            expected = np.einsum("mbyx,b->myx", signs, 2 ** np.arange(bits)[::-1])
            assert_array_equal(sf.ops.hash_codes(X, [first, second], precision="int8")[0], expected)
    finally:
        _core.allow_vnni(True)


@pytest.mark.parametrize(
    "settings", [{"filter_size": 3}, {"remove_mean": None}, {"separable": True}]
)
def test_other_stages_stay_float32(settings):
    X = oracles.textures(6, (20, 20, 3))[0]
    net = sf.PCANet((4, 4), **settings).fit(X)
    assert_array_equal(net.encode(X), clone(net).set_params(precision="int8").fit(X).encode(X))


@pytest.mark.parametrize(("classes", "bits"), [(2, 4), (7, 6), (20, 9)])
def test_byte_tables_give_nearly_the_same_scores(isa, classes, bits):
    X, y = oracles.textures(40, (24, 24))[0], np.arange(40) % classes
    model = sf.ShallowClassifier(sf.PCANet((3, bits), block_size=8, precision="int8")).fit(X, y)
    exact = (model.nets_[0].transform(X) @ model.coef_.T + model.intercept_).squeeze()
    scores = model.decision_function(X)
    assert model.model_.weights[0]._folded[0][1].dtype == np.int8
    assert_allclose(scores, exact, atol=0.05)
    assert_allclose(model.decision_function(X[:1]), scores[:1])
