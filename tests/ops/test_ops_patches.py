import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles
from shallowfast import ops


def draw(rng):
    size = tuple(rng.integers(1, 9, 2))
    extra = rng.choice([0, 1, 2, 5, 8, 23, 40], 2)
    X = rng.integers(0, 256, (rng.integers(1, 20), *(size + extra), rng.integers(1, 5)), np.uint8)
    return X, size


def assert_moments(moments, patches, rtol=1e-12):
    rows = patches.reshape(-1, np.prod(patches.shape[3:]))
    assert moments.count == len(rows)
    second = rows.T @ rows
    assert_allclose(moments.sum, rows.sum(axis=0), atol=rtol * np.abs(rows).sum(axis=0).max())
    assert_allclose(moments.second, second, rtol=0, atol=rtol * second.max())


def test_extract_patches(isa, rng):
    for _ in range(40):
        (X, size), stride = draw(rng), tuple(rng.integers(1, 5, 2))
        expected = oracles.patches(oracles.planes(X), size)[:, :: stride[0], :: stride[1]]
        assert_array_equal(ops.extract_patches(X, size, stride), expected)


def test_patch_moments(isa, rng):
    for _ in range(50):
        X, size = draw(rng)
        assert_moments(ops.patch_moments(X, size), oracles.patches(oracles.planes(X), size))


def test_large_images(isa, rng):
    X = rng.normal(size=(3, 230, 415, 2)).astype(np.float32)
    patches = oracles.patches(oracles.planes(X), (3, 4))
    moments = ops.patch_moments(X, (3, 4), n_jobs=1)
    assert_moments(moments, patches)
    assert_array_equal(ops.patch_moments(X, (3, 4), n_jobs=5).second, moments.second)
    assert_array_equal(ops.extract_patches(X, (3, 4), (2, 1)), patches[:, ::2])


@pytest.mark.parametrize("shape", [(40, 13, 11, 3), (1, 120, 300, 3)])
def test_moments_of_filtered_maps(isa, rng, shape):
    X, filters = rng.uniform(size=shape), [rng.normal(size=(9, 3, 4, 3))]
    maps = oracles.responses(X, filters)
    together = oracles.patches(maps.reshape(-1, 1, *shape[1:3]), (3, 5))
    assert_moments(ops.patch_moments(X, (3, 5), filters=filters), together, 1e-5)
    apart = ops.patch_moments(X, (3, 5), filters=filters, per_map=True)
    for m in range(9):
        assert_moments(apart[m], oracles.patches(maps[:, [m]], (3, 5)), 1e-5)


def test_moments_add_over_images_of_any_size(rng):
    images = [rng.uniform(size=size).astype(np.float32) for size in [(9, 7), (5, 12), (9, 7)]]
    rows = np.vstack([oracles.patches(oracles.planes([x]), (2, 2)).reshape(-1, 4) for x in images])
    for moments in (
        ops.patch_moments(images, 2),
        ops.patch_moments(images[:1], 2) + ops.patch_moments(images[1:], 2),
    ):
        assert_allclose(moments.scatter / moments.count, np.cov(rows.T, bias=True), atol=1e-12)


@pytest.mark.parametrize("function", [ops.extract_patches, ops.patch_moments])
def test_image_smaller_than_the_patch(function):
    with pytest.raises(ValueError, match="4×9 pixels is smaller than a patch"):
        function(np.zeros((1, 4, 9)), 5)
