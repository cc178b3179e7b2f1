import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles_pooled as oracles
from shallowfast import ops


def test_local_contrast_normalize(isa, rng):
    for _ in range(40):
        shape = (rng.integers(1, 4), rng.integers(1, 11), *rng.choice([1, 2, 5, 16, 17, 33, 70], 2))
        maps = rng.normal(rng.choice([0, 30]), 1, shape).astype(np.float32)
        window = rng.choice([1, 3, 9])
        assert_allclose(
            ops.local_contrast_normalize(maps, window),
            oracles.local_contrast_normalize(maps, window),
            atol=1e-4,
        )


@pytest.mark.parametrize("shape", [(1, 3, 400, 500), (301, 2, 20, 20), (3, 200, 40, 40)])
def test_threads_and_neighbours_do_not_change_an_image(rng, shape):
    maps = rng.integers(0, 256, shape, np.uint8)
    expected = ops.local_contrast_normalize(maps, n_jobs=1)
    assert_array_equal(ops.local_contrast_normalize(maps, n_jobs=4), expected)
    assert_array_equal(ops.local_contrast_normalize(maps[-1:]), expected[-1:])


@pytest.mark.parametrize("value", [0, 0.1, 255, -3e7])
def test_no_contrast_gives_zero(isa, value):
    assert not ops.local_contrast_normalize(np.full((2, 7, 12, 19), value)).any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e20, 1e300])
@pytest.mark.parametrize("count", [1, 3])
def test_values_that_are_not_finite_are_refused(isa, value, count):
    maps = np.ones((2, count, 5, 21))
    maps[1, -1, 4, 20] = value
    with pytest.raises(ValueError, match="NaN, infinity or values beyond"):
        ops.local_contrast_normalize(maps)


@pytest.mark.parametrize("window", [0, 4, 257, 2.5])
def test_bad_windows_are_refused(window):
    with pytest.raises(ValueError, match="window"):
        ops.local_contrast_normalize(np.ones((1, 1, 4, 4)), window)


@pytest.mark.parametrize("shape", [(5, 9, 7, 1), (3, 9, 21, 40), (1, 200, 150, 5)])
def test_maps_of_other_types_and_layouts(isa, rng, shape):
    view = rng.integers(0, 256, shape, np.uint16).transpose(0, 3, 1, 2)
    expected = ops.local_contrast_normalize(view.astype(np.float32, order="C"))
    np.testing.assert_array_equal(ops.local_contrast_normalize(view), expected)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-200), ("i8", 1e16)]
)
@pytest.mark.parametrize("function", [ops.local_contrast_normalize, ops.saliency])
def test_an_images_scale_changes_nothing(rng, function, dtype, scale):
    images = rng.integers(0, 200, (2, 9, 9, 9))
    scaled = (images * np.reshape([scale, 1], (2, 1, 1, 1))).astype(dtype)
    assert_allclose(function(scaled), function(images), atol=1e-4)
