import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles_pooled as oracles
from oracles import textures
from shallowfast import ops


def test_saliency(isa, rng):
    for seed in range(14):
        shape = (
            rng.choice([1, 2, 7, 13, 22]),
            rng.choice([3, 8, 16, 17, 35]),
            rng.choice([1, 3, 4]),
        )
        X, neighbours = textures(2, shape, seed=seed)[0], rng.choice([1, 5, 64, 10_000])
        expected = [oracles.saliency(image, neighbours) for image in X]
        assert_allclose(ops.saliency(X, neighbours), expected, atol=1e-5)


def test_flat_and_repeating_regions(isa):
    X = np.zeros((2, 24, 24, 3), np.uint8)
    X[0, 9:13, 14:18] = 200, 30, 30
    X[1, :, ::2] = 255
    maps = ops.saliency(X)
    assert_allclose(maps, [oracles.saliency(image) for image in X], atol=1e-5)
    assert maps[0, 9:13, 14:18].min() > 5 * maps[0, 20:, :4].max()


@pytest.mark.parametrize("shape", [(4, 700, 3), (900, 5, 1)])
def test_large_images_are_shrunk_first(shape):
    X = textures(1, shape)[0]
    assert_allclose(ops.saliency(X)[0], oracles.saliency(X[0]), atol=1e-5)


def test_threads_neighbours_and_the_pixels_scale_do_not_matter():
    X = textures(13, (30, 27, 3))[0]
    expected = ops.saliency(X, n_jobs=1)
    assert_array_equal(ops.saliency(X, n_jobs=3), expected)
    assert_array_equal(ops.saliency(X[3:4]), expected[3:4])
    assert_allclose(ops.saliency(X / 255), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (9, 9), (9, 9, 3), (3, 400, 3)])
@pytest.mark.parametrize("colour", [0, 77, (10, 200, 30)])
def test_nothing_stands_out_in_a_constant_image(shape, colour):
    X = np.full((1, *shape), colour if len(shape) == 3 else np.max(colour))
    assert not ops.saliency(X).any()


@pytest.mark.parametrize(
    ("X", "neighbours", "cause"),
    [
        (np.full((1, 5, 5), np.nan), 64, "NaN"),
        (np.ones((1, 5, 5)), 0, "n_neighbors"),
        (np.ones((1, 5, 5, 300)), 64, "channels"),
    ],
)
def test_bad_input_is_named(X, neighbours, cause):
    with pytest.raises(ValueError, match=cause):
        ops.saliency(X, neighbours)
