import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

import oracles
import shallowfast as sf
from shallowfast._data.images import check_images
from shallowfast._linalg.eigen import leading_eigen
from shallowfast._linalg.matrices import StoredMatrix
from shallowfast._linalg.pca import project
from shallowfast.features import _whitening
from shallowfast.models import CodeRows, DualWeights, _features

X, y = oracles.textures(70, (12, 12))
NET = sf.PCANet((4, 5), 3, 6)
FEATURES = sf.PCANet((4, 5), 3, 6).fit(X[:50]).transform(X)
DENSE = FEATURES.toarray().astype(float)
ORACLES = {"cosine": cosine_distances, "chi2": lambda a, b: -additive_chi2_kernel(a, b)}


@pytest.mark.parametrize("budget", [1e9, 1])
@pytest.mark.parametrize(("net", "samples"), [(NET, X), (None, FEATURES), (None, DENSE)])
def test_whitened_pca_is_scikit_learns(isa, monkeypatch, net, samples, budget):
    monkeypatch.setattr(_whitening, "_MAX_BYTES", budget)
    model = pickle.loads(pickle.dumps(sf.WhitenedPCA(20, net).fit(samples[:50])))
    assert isinstance(model.model_.weights, DualWeights) == (budget == 1 and samples is not DENSE)
    if net and budget == 1:
        assert isinstance(model.model_.weights.rows, CodeRows)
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
def test_pair_distances(isa, metric, convert):
    first, second = DENSE[:30].copy(), DENSE[30:60]
    first[3] = 0
    expected = ORACLES[metric](first, second).diagonal()
    assert_allclose(sf.pair_distances(first, convert(second), metric), expected, rtol=1e-5)
    assert_allclose(sf.pair_distances(convert(first), convert(second), metric), expected, rtol=1e-5)
    for value in (np.nan, np.inf):
        first[7, -1] = value
        with pytest.raises(ValueError, match=r"Image 7: .*NaN"):
            sf.pair_distances(convert(first), convert(second), metric)


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_pair_distances_at_any_scale(metric, convert):
    first, second, scales = DENSE[:35], DENSE[35:], np.geomspace(1e-68, 1e68, 35)
    expected = ORACLES[metric](first, second).diagonal() * (scales if metric == "chi2" else 1)
    sides = (convert(x * scales[:, None]) for x in (first, second))
    assert_allclose(sf.pair_distances(*sides, metric), expected, rtol=1e-4)


@pytest.mark.parametrize("width", [40, 1100])
@pytest.mark.parametrize("gallery_form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("probe_form", [np.asarray, sparse.csr_array])
def test_nearest_neighbour_over_many_tiles(isa, rng, width, gallery_form, probe_form):
    rows, labels = rng.normal(size=(1700, width)).clip(0), np.arange(1100) % 7
    gallery, probes = gallery_form(rows[:1100]), probe_form(rows[1100:])
    one, two = (
        sf.NearestNeighborClassifier(n_jobs=n).fit(gallery, labels).class_distances(probes)
        for n in (1, 2)
    )
    expected = cosine_distances(rows[1100:], rows[:1100])
    assert_allclose(one.T, [expected[:, labels == c].min(axis=1) for c in range(7)], atol=1e-6)
    assert_array_equal(one, two)


@pytest.mark.parametrize("shape", [(1, 1), (17, 512), (900, 530)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_gram_matrix_of_stored_rows(isa, rng, shape, form):
    rows = rng.integers(-2, 3, shape).astype(np.float32)
    a, b = StoredMatrix(form(rows), 2), StoredMatrix(rows[::3], 2)
    assert_array_equal(a.gram(a), rows @ rows.T)
    assert_array_equal(a.gram(b), rows @ rows[::3].T)
    assert_array_equal(b.gram(a), rows[::3] @ rows.T)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4"])
@pytest.mark.parametrize(("n", "width", "outputs"), [(2, 5, 3), (301, 37, 1), (90, 1100, 70)])
def test_projection(isa, rng, dtype, n, width, outputs):
    rows = rng.integers(0, 9, (n, width)).astype(dtype)
    mean, axes = (rng.integers(-3, 4, x).astype(np.float32) for x in (width, (outputs, width)))
    for view in (rows, np.asfortranarray(rows)):
        assert_array_equal(project(view, mean, axes, 2), (rows - mean) @ axes.T)
    images = np.asfortranarray(rows.reshape(n, -1, np.gcd(width, 20)))
    for count in (1, n):
        assert_array_equal(project(images[:count], mean, axes, 2), (rows - mean)[:count] @ axes.T)


@pytest.mark.parametrize("shape", [(900, 30), (900, 500), (500, 900)])
def test_whitened_pca_of_many_dense_rows_far_from_zero(rng, shape):
    rows = (100 + rng.normal(size=shape) / np.sqrt(1 + np.arange(shape[1]))).astype(np.float32)
    model, expected = sf.WhitenedPCA(10), PCA(10, whiten=True, svd_solver="full")
    ours, theirs = model.fit_transform(rows), expected.fit_transform(rows.astype(float))
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-4)
    oracles.assert_same_up_to_sign(ours.T, theirs.T, 2e-2)


@pytest.mark.parametrize(
    "spectrum",
    [
        1 / np.arange(1, 601),
        np.r_[np.ones(40), np.zeros(560)] + 0.5,
        np.r_[3.0, 2, 1, np.zeros(597)],
        np.linspace(2, 1, 600),
    ],
    ids=["falling", "tied", "low rank", "flat"],
)
def test_leading_eigenvectors(rng, spectrum):
    axes = np.linalg.qr(rng.normal(size=(600, 600)))[0]
    matrix = axes * spectrum @ axes.T
    values, vectors = leading_eigen(matrix, 20, 2)
    assert_allclose(values, spectrum[:20], atol=1e-9)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-6)
    assert_allclose(vectors.T @ vectors, np.eye(20), atol=1e-9)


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


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_whitened_pca_keeps_the_components_of_faint_features(load):
    rows = load().data
    expected = PCA(whiten=True, svd_solver="full").fit(rows)
    model = sf.WhitenedPCA().fit(np.c_[rows, 2 * rows[:, 3]])
    assert model.n_components_ == rows.shape[1]
    model.set_params(n_components=rows.shape[1]).fit(rows)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-2)
    assert_allclose(np.cov(model.transform(rows).T), np.eye(rows.shape[1]), atol=1e-2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_features_too_small_to_square_are_refused(form):
    model, faint = sf.NearestNeighborClassifier().fit(form(DENSE), y), form(1e-25 * DENSE)
    for call in (model.predict, lambda x: model.fit(x, y)):
        with pytest.raises(ValueError, match="too small"):
            call(faint)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("train", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_feature_is_refused_even_in_a_column_that_was_empty(isa, value, train, form):
    rows, train = DENSE.copy(), train(DENSE * (np.arange(DENSE.shape[1]) != 9))
    rows[5, 9] = value
    for call in (
        sf.WhitenedPCA(3).fit(train).transform,
        sf.ShallowClassifier(None).fit(train, y).predict,
        sf.NearestNeighborClassifier().fit(train, y).predict,
        sf.NearestNeighborClassifier(metric="chi2").fit(train, y).predict,
    ):
        with pytest.raises(ValueError, match=r"NaN|Negative"):
            call(form(rows))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array])
def test_sparse_features_in_many_batches(monkeypatch, form):
    model = sf.WhitenedPCA(5).fit(FEATURES)
    expected = model.transform(FEATURES)
    monkeypatch.setattr(_features, "_MAX_BATCH_ROWS", 9)
    assert_allclose(model.transform(form(DENSE)), expected, atol=1e-5)


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_features_that_float32_cannot_tell_apart_are_refused(metric, form):
    with pytest.raises(ValueError, match="differ too little"):
        sf.NearestNeighborClassifier(metric=metric).fit(form(DENSE + 1e5), y)
    with pytest.raises(ValueError, match=r"too small|rank"):
        sf.WhitenedPCA(3).fit(form(DENSE[:, :20] * 1e-22))
