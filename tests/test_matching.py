import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

import oracles
import shallowfast as sf
from shallowfast._images import check_images
from shallowfast._linear import GramModel
from shallowfast._matrices import CodeMatrix
from shallowfast.matching import _whitening

X, y = oracles.textures(70, (12, 12))
NET = sf.PCANet((4, 5), 3, 6)
FEATURES = sf.PCANet((4, 5), 3, 6).fit(X[:50]).transform(X)
DENSE = FEATURES.toarray().astype(float)
ORACLES = {"cosine": cosine_distances, "chi2": lambda a, b: -additive_chi2_kernel(a, b)}


@pytest.mark.parametrize("budget", [1e9, 1])
@pytest.mark.parametrize(("net", "samples"), [(NET, X), (None, FEATURES), (None, DENSE)])
def test_whitened_pca_is_scikit_learns(isa, monkeypatch, net, samples, budget):
    monkeypatch.setattr(_whitening, "_MOST_BYTES", budget)
    model = pickle.loads(pickle.dumps(sf.WhitenedPCA(20, net).fit(samples[:50])))
    assert isinstance(model.model_, GramModel) == (budget == 1)
    if net and budget == 1:
        assert isinstance(model.model_.sample, CodeMatrix)
    expected = PCA(20, whiten=True, svd_solver="full").fit(DENSE[:50])
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-4)
    oracles.assert_same_up_to_sign(model.transform(samples).T, expected.transform(DENSE).T, 5e-3)


def test_whitened_pca_of_a_bounded_sample():
    assert sf.WhitenedPCA(net=NET, max_samples=30).fit_transform(X).shape == (70, 29)
    assert (
        sf.ShallowClassifier(sf.WhitenedPCA(10, NET))
        .fit(X[:50], y[:50], X_unlabeled=X)
        .score(X[50:], y[50:])
        > 0.8
    )


def test_whitened_pca_refuses_more_components_than_the_rank():
    with pytest.raises(ValueError, match="rank of at most 69"):
        sf.WhitenedPCA(70).fit(FEATURES)
    with pytest.raises(ValueError, match="rank of the centred features, which is 4"):
        sf.WhitenedPCA(5, NET).fit(np.tile(X[:5], (4, 1, 1)))


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize(("net", "samples"), [(NET, X), (None, FEATURES), (None, DENSE)])
def test_nearest_neighbour(isa, metric, net, samples):
    model = sf.NearestNeighborClassifier(net, metric).fit(samples[:50], y[:50])
    expected = ORACLES[metric](DENSE[50:], DENSE[:50])
    nearest = np.stack([expected[:, y[:50] == c].min(axis=1) for c in range(3)], axis=1)
    assert_allclose(model.class_distances(samples[50:]), nearest, rtol=1e-4)
    assert_array_equal(model.predict(samples[50:]), y[expected.argmin(axis=1)])


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_pair_distances(metric, convert):
    first, second = DENSE[:30].copy(), DENSE[30:60]
    first[3] = 0
    expected = ORACLES[metric](first, second).diagonal()
    assert_allclose(sf.pair_distances(first, convert(second), metric), expected, rtol=1e-5)


def test_chi_square_refuses_negative_features():
    with pytest.raises(ValueError, match="chi-square distance compares histograms"):
        sf.pair_distances(-DENSE, DENSE, "chi2")


def test_each_folds_threshold_comes_from_the_others():
    distances, same = [1, 2, 3, 4, 11, 12, 13, 14], [1, 1, 0, 0, 1, 1, 0, 0]
    assert_array_equal(sf.verify_pairs(distances, same, cv=2).accuracies, [0.5, 0.5])
    result = sf.verify_pairs([1, 2, 7, 8, 3, 4, 6, 9], same, cv=2)
    assert (result.accuracies.tolist(), result.threshold) == ([1, 1], 5)


@pytest.mark.parametrize("name", sf.PRESETS)
def test_presets_are_new_estimators_with_valid_settings(name):
    model = sf.preset(name)
    assert model is not sf.preset(name)
    networks = [model]
    while not all(hasattr(x, "_first_stage") for x in networks):
        inner = [x._templates() if hasattr(x, "_templates") else x.net for x in networks]
        networks = inner[0] if isinstance(inner[0], list) else inner
    images = np.zeros((2, 32, 32, 3))
    assert all(x._first_stage(check_images(images), None).n_filters >= 8 for x in networks)
