"""K-means on the assignment kernel, and the laid-out filters that a pooled network keeps."""

import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import MiniBatchKMeans

import shallowfast as sf
from shallowfast import _core
from shallowfast._linalg.kmeans import minibatch_kmeans
from shallowfast.features.pooled import _layer


@pytest.mark.parametrize("by_magnitude", [False, True])
@pytest.mark.parametrize(("count", "atoms", "size"), [(1, 1, 1), (101, 7, 5), (3000, 131, 27)])
def test_assignment(isa, rng, by_magnitude, count, atoms, size):
    # Small integers make the products exact, and ties common.
    rows, weights = rng.integers(-3, 4, (count, size)), rng.integers(-3, 4, (atoms, size))
    biases = rng.integers(-3, 4, atoms)
    responses = rows @ weights.T + biases
    expected = np.argmin(-abs(responses) if by_magnitude else responses, axis=1)
    chosen, values = _core.assign_rows(rows, weights, biases, by_magnitude, 2)
    assert_array_equal(chosen, expected)
    assert_array_equal(values, responses[range(count), expected])


def test_centroids_are_as_good_as_scikit_learns_on_any_number_of_threads(rng):
    rows = (rng.normal(size=(20_000, 8)) + rng.integers(-1, 2, (20_000, 8))).astype(np.float32)
    one, two = (minibatch_kmeans(rows, 100, np.random.default_rng(1), n, False) for n in (1, 2))
    assert_array_equal(one, two)
    peer = MiniBatchKMeans(100, batch_size=4096, random_state=0).fit(rows)
    assert cdist(rows, one, "sqeuclidean").min(axis=1).sum() < 1.05 * peer.inertia_


def test_kept_filters_follow_the_network(rng, monkeypatch):
    X = rng.random((4, 20, 20, 3))
    net = sf.KMeansNet(40, 5, n_patches=500).fit(X)
    saved, first = pickle.dumps(net), net.transform(X)
    made, make = [], _core.Extraction
    monkeypatch.setattr(_core, "Extraction", lambda **x: made.append(0) or make(**x))
    assert_array_equal(net.transform(X), first)
    assert (made, pickle.dumps(net)) == ([], saved)

    net.filters_[0][3] *= 2
    assert_array_equal(net.transform(X), pickle.loads(pickle.dumps(net)).transform(X))
    assert not np.allclose(net.transform(X), first)
    expected, best, made[:] = net.transform(X), _core.active_isa(), []
    try:
        for isa in set(_core.supported_isas()) - {best}:
            _core.set_isa(isa)
            assert_allclose(net.transform(X), expected, atol=1e-2)
    finally:
        _core.set_isa(best)
    assert len(made) == len(_core.supported_isas()) - 1

    key = id(net.filters_[0])
    assert key in _layer._extractions
    del net
    gc.collect()
    assert key not in _layer._extractions
