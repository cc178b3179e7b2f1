"""K-means on the assignment kernel, and the laid-out filters that a pooled network keeps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import MiniBatchKMeans

from shallowfast import _core
from shallowfast._linalg.kmeans import minibatch_kmeans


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
