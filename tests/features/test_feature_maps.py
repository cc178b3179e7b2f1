import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shallowfast as sf
from oracles import textures
from shallowfast.models import _feature_maps

X = textures(8, (31, 40, 3))[0]
PLAIN = {"pyramid": (1,), "norm": None, "n_patches": 500, "sqrt": False}
NETWORKS = [
    sf.KMeansNet(6, 4, stride=(2, 3), **PLAIN),
    sf.KMeansNet((6, 5), 3, n_components=3, **PLAIN),
    sf.KMeansNet(6, 3, pooling="max", resolution=20, **PLAIN),
    sf.KMeansNet(6, 3, second_order=4, pooling="mean", **PLAIN),
    sf.CDSAE(4, 3, sampling="random", lcn_window=3, tol=0.1, pooling="mean", **PLAIN),
]


@pytest.mark.parametrize("net", NETWORKS)
def test_pooling_the_maps_gives_the_features(net, isa, monkeypatch):
    monkeypatch.setattr(_feature_maps, "_VALUES_PER_BAND", 300)
    pool = np.max if net.pooling == "max" else np.mean
    values = net.fit(X).feature_maps(X).values
    assert_allclose(pool(values, axis=(1, 2)), net.transform(X), rtol=1e-3, atol=1e-5)
    n, rows, columns, width = values.shape
    cells = values[:, : rows // 3 * 3, : columns // 3 * 3].reshape(n, rows // 3, 3, -1, 3, width)
    assert_allclose(net.feature_maps(X, 3).values, pool(cells, axis=(2, 4)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("net", NETWORKS[:4])
@pytest.mark.parametrize("cell_size", [1, 2])
def test_a_position_sees_the_pixels_that_its_geometry_says(net, cell_size):
    image = X[0].astype(np.float32)
    maps = net.fit(X).feature_maps(image, cell_size)
    place = np.array(maps.values.shape[1:3]) // 2
    centre = maps.offset + place * maps.stride
    for axis in 0, 1:
        # Each image has one row or column disturbed.
        changed = np.repeat(image[None], image.shape[axis], axis=0)
        for i, one in enumerate(changed):
            one.swapaxes(0, axis)[i] += 200
        values = net.feature_maps(changed, cell_size).values[:, *place]
        seen = np.flatnonzero(np.abs(values - maps.values[0, *place]).max(axis=1) > 1e-4)
        slack = 0 if len(net.filters_) == 1 and not net.resolution else 2
        assert abs((seen[0] + seen[-1] + 1) / 2 - centre[axis]) <= slack
        assert abs(seen[-1] + 1 - seen[0] - maps.reach[axis]) <= slack


def test_memory_beyond_the_result_is_bounded(monkeypatch):
    monkeypatch.setattr(_feature_maps, "_VALUES_PER_BAND", 2**14)
    net, image = NETWORKS[0].fit(X), np.tile(X[:1], (1, 30, 20, 1))
    tracemalloc.start()
    values = net.feature_maps(image).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * values.nbytes


def test_bad_input():
    net = NETWORKS[0].fit(X)
    with pytest.raises(ValueError, match="cell_size is 99"):
        net.feature_maps(X, 99)
    with pytest.raises(ValueError, match="one size"):
        net.feature_maps([X[0], X[1, :20]])
