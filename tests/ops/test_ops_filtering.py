import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles
from shallowfast import ops

SIDES = [1, 2, 3, 7, 15, 16, 17, 28, 33, 50]


def draw_images(rng, channels=None):
    shape = (rng.integers(1, 4), *rng.choice(SIDES, 2), channels or rng.choice([1, 2, 3, 5]))
    return rng.uniform(-100, 255, shape).astype(np.float32)


def draw_filters(rng, count, channels, separable=False):
    h, w = rng.integers(1, 9, 2)
    if not separable:
        return rng.normal(size=(count, channels, h, w)).astype(np.float32)
    factors = [rng.normal(size=(count, size)) for size in (channels, h, w)]
    return np.einsum("fc,fi,fj->fcij", *factors).astype(np.float32)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def test_correlate(isa, rng):
    for _ in range(60):
        X = draw_images(rng)
        filters = draw_filters(rng, rng.integers(1, 20), X.shape[3])
        assert_close(ops.correlate(X, filters), oracles.responses(X, [filters]))


def test_separable_correlate(isa, rng):
    for _ in range(60):
        X, count = draw_images(rng), rng.integers(1, 20)
        mix, columns, rows = (
            rng.normal(size=(count, k)) for k in (X.shape[3], *rng.integers(1, 9, 2))
        )
        mix[1::2], rows[1::2] = mix[0], -2 * rows[0]  # these share a pass
        mix, columns, rows = (x[: rng.choice([1, count, count])] for x in (mix, columns, rows))
        filters = np.einsum("fc,fi,fj->fcij", mix, columns, rows)
        assert_close(
            ops.separable_correlate(X, columns, rows, mix), oracles.responses(X, [filters])
        )


@pytest.mark.parametrize("separable", [False, True])
def test_hash_codes(isa, rng, separable):
    for bits in range(1, 17):
        X = draw_images(rng)
        counts = [*rng.integers(1, 11 if bits % 3 == 1 else 4, bits % 3), bits]
        stages = [
            draw_filters(rng, n, 1 if i else X.shape[3], separable) for i, n in enumerate(counts)
        ]
        codes = ops.hash_codes(X, stages, separable=separable)
        assert codes.dtype == (np.uint8 if bits <= 8 else np.uint16)
        noise = 1e-5 * np.abs(oracles.responses(X, stages)).max()
        surely, maybe = (oracles.hash_codes(X, stages, limit) for limit in (noise, -noise))
        assert_array_equal(codes & surely, surely)
        assert_array_equal(codes | maybe, maybe)


@pytest.mark.parametrize("shape", [(150, 410), (1, 20_000), (9_000, 3)])
@pytest.mark.parametrize("separable", [False, True])
def test_tiles_join_without_seams(isa, rng, shape, separable):
    X = rng.integers(0, 256, (1, *shape, 3), dtype=np.uint8)
    stages = [draw_filters(rng, 2, 3, separable), draw_filters(rng, 5, 1, separable)]
    codes = ops.hash_codes(X, stages, separable=separable, n_jobs=1)
    assert oracles.differing_bits(codes, oracles.hash_codes(X, stages), 5) < 2e-5
    assert_array_equal(ops.hash_codes(X, stages, separable=separable, n_jobs=7), codes)
    assert_close(ops.correlate(X, stages[0], n_jobs=3), oracles.responses(X, stages[:1]))


def test_a_bank_for_each_map(isa, rng):
    X = draw_images(rng, 1)
    stages = [rng.normal(size=(10, 1, 3, 3)), rng.normal(size=(10, 9, 1, 2, 4))]
    assert (
        oracles.differing_bits(ops.hash_codes(X, stages), oracles.hash_codes(X, stages), 9) < 1e-4
    )


@pytest.mark.parametrize("axes", [(2,), (3,), (1, 2, 3)])
@pytest.mark.parametrize("separable", [False, True])
def test_flat_patches_give_zero_bits(isa, rng, axes, separable):
    X = np.full((1, 40, 40, 3), [201.3, 17.7, 99.1], np.float32)
    first, second = (draw_filters(rng, 8, c, separable).astype(float) for c in (3, 1))
    if separable and len(axes) == 3:
        first -= first.mean(axis=1, keepdims=True)
    else:
        first -= first.mean(axis=axes, keepdims=True)
    second -= second.mean(axis=axes[-1], keepdims=True)
    codes = ops.hash_codes(X, [first, second], separable=separable)
    assert codes.any()
    assert not codes[..., 8:-8, 8:-8].any()
    grey = np.full_like(X, 201.3)
    assert not ops.hash_codes(grey, [first], separable=separable)[..., 8:-8, 8:-8].any()


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdg", ">u2", ">f8", object])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 10])
def test_any_dtype_and_strides(isa, rng, dtype, channels):
    X = rng.integers(0, 2 if dtype == "?" else 120, (4, 9, 37, channels))
    filters = draw_filters(rng, 2, channels)
    typed = X.astype(dtype)
    typed.flags.writeable = False
    for view in (np.s_[:], np.s_[::2, ::-1, ::-1], np.s_[:, 1:, ::3, ::-1]):
        assert_array_equal(
            ops.correlate(typed[view], filters), ops.correlate(X[view].astype("f4"), filters)
        )
    assert_array_equal(ops.correlate(np.asfortranarray(typed), filters), ops.correlate(X, filters))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 7, 1), (19, 37, 1), (18, 21, 3), (4, 50, 12), (6, 17, 35)])
def test_every_order_and_direction_of_the_axes(isa, rng, dtype, shape):
    X = rng.integers(0, 120, (2, *shape)).astype(dtype)
    for order in itertools.permutations((1, 2, 3)):
        stored = X.transpose(0, *order).copy().transpose(np.argsort((0, *order)))
        for steps in itertools.product((1, -1), repeat=3):
            view = stored[:, :: steps[0], :: steps[1], :: steps[2]]
            assert_array_equal(ops.extract_patches(view, 1)[..., 0, 0], view)
        if X.dtype.kind == "f":
            stored[1, -1, -1, -1] = np.nan
            with pytest.raises(ValueError, match="NaN"):
                ops.extract_patches(stored, 1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("width", [3, 37])
def test_pixels_that_are_not_finite(isa, value, width):
    X = np.zeros((3, 5, width, 3))
    X[2, 4, -1, 2] = value
    with pytest.raises(ValueError, match="NaN, infinity"):
        ops.correlate(X, np.ones((1, 3, 1, 1)))


@pytest.mark.parametrize(
    ("filters", "options", "message"),
    [
        ([], {}, "one array for each stage"),
        ([np.ones((2, 3, 3))], {}, "must be .filters, channels"),
        ([np.ones((2, 3, 3, 3))], {}, "3 channel"),
        ([np.ones((17, 1, 3, 3))], {}, "at most 16 bits"),
        ([np.full((1, 1, 3, 3), np.nan)], {}, "finite"),
        ([np.ones((3, 1, 3, 3)), np.ones((2, 4, 1, 3, 3))], {}, "2 banks"),
        ([np.eye(3)[None, None]], {"separable": True}, "not separable"),
    ],
)
def test_bad_filters(filters, options, message):
    with pytest.raises(ValueError, match=message):
        ops.hash_codes(np.zeros((1, 8, 8)), filters, **options)
