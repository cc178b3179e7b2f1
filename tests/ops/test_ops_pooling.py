import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles_pooled as oracles
from shallowfast import ops

SIDES = [1, 2, 3, 7, 15, 16, 17, 27, 33, 130, 150]


@pytest.mark.parametrize("pooling", ["mean", "max", "gaussian"])
def test_pyramid_pool(isa, rng, pooling):
    for _ in range(40):
        size = rng.choice(SIDES, 2)
        maps = rng.normal(-2, 1, (*rng.integers(1, 4, 2), *size)).astype(np.float32)
        levels = [
            tuple(rng.integers(1, np.minimum(size, 5) + 1)) for _ in range(rng.integers(1, 4))
        ]
        center_bias = rng.choice([None, 0.4])
        assert_allclose(
            ops.pyramid_pool(maps, levels, pooling=pooling, center_bias=center_bias),
            oracles.pyramid_pool(maps, levels, pooling, center_bias),
            atol=1e-5,
        )


def test_pyramid_pool_reads_any_dtype_and_strides_on_any_threads(rng):
    maps = rng.integers(0, 256, (40, 30, 31, 50), np.uint8).transpose(0, 3, 1, 2)[:, :, ::-1]
    expected = ops.pyramid_pool(maps.astype(np.float32, order="C"), n_jobs=1)
    pooled = ops.pyramid_pool(maps, n_jobs=3)
    assert_array_equal(pooled, ops.pyramid_pool(maps.astype(np.float32), n_jobs=1))
    assert_allclose(pooled, expected, rtol=1e-6)  # channels that lie last add up in another order


@pytest.mark.parametrize(
    ("maps", "settings", "cause"),
    [
        (np.ones((2, 8, 8)), {}, "maps must be"),
        (np.ones((1, 1, 2, 8)), {}, "smaller than a pyramid level"),
        (np.full((1, 1, 8, 8), np.nan), {"pooling": "max"}, "NaN"),
        (np.ones((1, 1, 8, 8)), {"levels": 3}, "tuple of levels"),
        (np.ones((1, 1, 8, 8)), {"levels": (2, 0)}, "entry of levels"),
        (np.ones((1, 1, 8, 8)), {"pooling": "sum"}, "pooling"),
        (np.ones((1, 1, 8, 8)), {"center_bias": 0}, "center_bias"),
    ],
)
def test_pyramid_pool_names_bad_input(maps, settings, cause):
    with pytest.raises(ValueError, match=cause):
        ops.pyramid_pool(maps, **settings)


@pytest.mark.parametrize("pooling", ["mean", "max", "gaussian"])
@pytest.mark.parametrize("shape", [(3, 9, 7, 5), (3, 9, 7, 150), (2, 40, 131, 17)])
def test_maps_whose_channels_lie_last(isa, rng, pooling, shape):
    for maps in (rng.normal(size=shape), rng.integers(0, 256, shape, np.uint8)[:, ::-1, 1:]):
        view = maps.transpose(0, 3, 1, 2)
        ours, packed = (ops.pyramid_pool(x, pooling=pooling) for x in (view, view.copy()))
        np.testing.assert_allclose(ours, packed, rtol=1e-5, atol=1e-6)
