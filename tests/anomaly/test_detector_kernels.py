import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from shallowfast import _core
from shallowfast.anomaly._viewer import edge_filters

FILTERS = edge_filters()
SHAPES = [(1, 1, 1), (3, 2, 2), (21, 35, 3), (131, 197, 1)]


def edge_maps(gray, cell):
    rows, columns = (-(-side // cell) for side in gray.shape)
    padded = np.pad(gray, 32, "symmetric")
    responses = np.dstack([ndimage.correlate(padded, x.astype(float)) for x in FILTERS])
    maps = np.dstack([responses.clip(0), (-responses).clip(0)])
    side = max(cell // 2, 2)
    start, length = 32 - cell // 2 + side // 4, 2 * cell // side
    first, second = (maps[i::side, i::side] for i in (start, start + side // 2))
    window = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    window, step = window / window.sum(), cell // side
    return sum(
        window[i] * window[j] * blocks[i::step, j::step][:rows, :columns]
        for i, j in np.ndindex(length, length)
        for blocks in (first, second)
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("cell", "black"), [(2, None), (4, -3.0), (8, 20.0)])
def test_edge_maps(shape, cell, black, isa, rng):
    image = rng.integers(0, 256, shape, np.uint8)
    values = image * 1.0 if black is None else np.sqrt((image - black).clip(0))
    maps, half = _core.edge_maps(image[None], FILTERS, cell, black, 1)
    assert_allclose(maps, edge_maps(values.mean(axis=2), cell), atol=2e-3)
    for axis in 0, 1:
        values = ndimage.correlate1d(values, np.array([1, 3, 3, 1]) / 8, axis, origin=-1)
    assert_allclose(half, values[::2, ::2].transpose(2, 0, 1), atol=1e-3)
    assert_array_equal(_core.edge_maps(image[None], FILTERS, cell, black, 3)[0], maps)
    assert_array_equal(_core.edge_maps(image[None], FILTERS, None, black, 3)[1], half)


@pytest.mark.parametrize("shape", [(1, 1, 1), (19, 7, 3)])
@pytest.mark.parametrize("outputs", [32, 21])
def test_describe_cells(shape, outputs, isa, rng):
    edges, colors = rng.random((*shape[:2], 32)), rng.random(shape)
    weights, biases = rng.normal(size=(outputs, 5 * (32 + shape[2]))), rng.normal(size=outputs)
    values = np.dstack([np.sqrt(edges / (edges.mean(axis=2, keepdims=True) + 0.3)), colors])
    x = np.pad(values, [(1, 1), (1, 1), (0, 0)], "edge")
    context = np.dstack([x[:-2, 1:-1], x[1:-1, :-2], values, x[1:-1, 2:], x[2:, 1:-1]])
    found = _core.describe_cells(edges, colors.transpose(2, 0, 1), 0.3, weights, biases, 2)
    assert_allclose(found, context @ weights.T + biases, atol=1e-4)


def test_gaussian_distances(isa, rng):
    rows, means, whiteners = (rng.normal(size=(*x, 32)) for x in [(1100,), (9,), (3, 32)])
    places, regions = rng.integers(9, size=1100), rng.integers(3, size=9)
    whitened = np.einsum("ni,nij->nj", rows - means[places], whiteners[regions[places]])
    found = _core.gaussian_distances(rows, places, means, regions, whiteners, 2)
    assert_allclose(found, np.square(whitened).sum(axis=1), rtol=1e-4)
    with pytest.raises(ValueError, match="each place"):
        _core.gaussian_distances(rows, places + 1, means, regions, whiteners, 1)


def test_warp(rng):
    planes, matrix = rng.random((2, 9, 13)), np.array([[0.8, -0.5, 3], [0.4, 1.1, -2]])
    points = np.einsum("ij,jyx->iyx", matrix[:, :2], np.indices((15, 11)) + 0.5)
    points += matrix[:, 2, None, None] - 0.5
    expected = [ndimage.map_coordinates(x, points, order=1, mode="nearest") for x in planes]
    assert_allclose(_core.warp(planes, matrix, 15, 11, 2), expected, atol=1e-6)
