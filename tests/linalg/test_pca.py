import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from shallowfast._linalg.eigen import signs
from shallowfast._linalg.kmeans import lloyd_kmeans
from shallowfast._linalg.pca import pca


@pytest.mark.parametrize("energy", [None, 0.9, 1])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(30, 300), (5000, 20), (400, 300)])
def test_pca_is_scikit_learns_without_the_axes_of_noise(rng, shape, form, dtype, energy):
    rows = rng.normal(size=(shape[0], 6)) * 0.6 ** np.arange(6) @ rng.normal(size=(6, shape[1])) + 1
    expected = PCA(0.9 if energy == 0.9 else 6, svd_solver="full").fit(rows)
    found, threaded = (pca(form(rows.astype(dtype)), None, n, energy=energy) for n in (1, 3))
    assert_array_equal(found.axes, threaded.axes)
    assert_allclose(found.mean, expected.mean_, atol=1e-5)
    assert_allclose(found.axes, expected.components_, atol=2e-3)
    assert_allclose(found.variances, expected.explained_variance_ * (1 - 1 / len(rows)), rtol=1e-3)
    if found.scores is not None:
        assert_allclose(found.scores, expected.transform(rows), atol=1e-2)


@pytest.mark.parametrize("shape", [(7, 30), (30, 7)])
def test_constant_rows_have_no_axes(shape):
    assert pca(np.full(shape, 0.1, np.float32), 3).axes.shape == (0, shape[1])


def test_rounding_does_not_decide_a_sign():
    assert_array_equal(signs(np.array([[-1, 1 + 1e-7], [-1, 1 - 1e-7], [-1, 2]])).T, [[-1, -1, 1]])


def test_lloyd_kmeans_is_scikit_learns(isa, rng):
    rows = (rng.normal(size=(300, 4)) + 30 * np.eye(4).repeat(75, axis=0)).astype(np.float32)
    weights = rng.integers(1, 9, 300)
    found = lloyd_kmeans(rows, weights, 4, rng)
    expected = KMeans(4, init=30 * np.eye(4)).fit(rows, sample_weight=weights).cluster_centers_
    assert_allclose(found[found.argmax(axis=0)], expected, atol=1e-4)
