"""Second-order pooling, resampling, symmetries and features as bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import oracles_pooled as oracles
import shallowfast as sf
from oracles import textures
from shallowfast._data.windows import resample
from shallowfast._linalg.matrices import aligned_zeros

NET = sf.KMeansNet(6, 3, coding="soft_threshold", dictionary="spherical", n_patches=600, norm=None)


def network(**settings):
    return clone(NET).set_params(**settings)


def assert_equals_oracle(net, X, tolerance=2e-4):
    expected = oracles.features(net, X, net.coding, 0.25)
    assert_allclose(net.transform(X), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("order", [2, 5, 16, 17, 40, 70])
def test_second_order_equals_its_oracle(isa, rng, order):
    for size in [(13, 15), (30, 21), (11, 290)]:
        net = network(
            n_features=rng.choice([3, 12]),
            second_order=order,
            pyramid=[1, (2, 3)],
            pooling=rng.choice(["mean", "gaussian"]),
            center_bias=rng.choice([None, 0.5]),
            n_components=rng.choice([None, 5, 20]),
            norm=rng.choice([None, "l2", "standard"]),
        )
        channels = rng.choice([1, 3])
        net.fit(rng.uniform(0, 255, (6, 16, 16, channels)))
        assert_equals_oracle(net, rng.uniform(0, 255, (2, *size, channels)))


@pytest.mark.parametrize("order", [2, 5, 16, 17, 40, 70])
def test_the_matrix_log_equals_its_oracle(isa, rng, order):
    X = rng.uniform(0, 255, (3, 17, 22, 3))
    net = network(n_features=12, second_order=order, matrix_log=True, pyramid=[1, (2, 3)])
    assert_equals_oracle(net.fit(X), X)
    assert_equals_oracle(net.set_params(symmetry="square", sqrt=True, norm="l2").fit(X), X, 5e-3)


def test_evidence_through_a_matrix_log_lies_on_the_object(rng):
    X, y = rng.normal(100, 2, (16, 40, 48)), np.arange(16) % 2
    X[y == 1, 4:14, 6:16] += 30 * (np.arange(10) % 4 < 2)
    net = network(second_order=12, matrix_log=True, sqrt=True, symmetry="square", pyramid=(2,))
    model = sf.ShallowClassifier(net).fit(X, y)
    evidence = sf.plot.evidence_map(model, X[1], 1)
    score = model.decision_function(X[1:2])[0] - model.intercept_[0]
    assert evidence.sum() == pytest.approx(score, abs=1e-3)
    row, column = np.unravel_index(evidence.argmax(), evidence.shape)
    assert 2 <= row < 16
    assert 4 <= column < 18


def test_second_order_after_roots_and_two_layers(isa):
    X = textures(8, (25, 30, 3))[0]
    net = network(n_features=(5, 7), second_order=9, sqrt=True, pyramid=(2,), n_components=6)
    assert_equals_oracle(net.fit(X), X[:2], 3e-3)


def test_paired_components_are_uncorrelated_and_end_with_a_constant():
    X = textures(8, (20, 20))[0]
    net = network(second_order=6, pyramid=(1,), pooling="mean", n_patches=10**6).fit(X)
    moments = np.zeros((6, 6))
    moments[np.triu_indices(6)] = net.transform(X).mean(axis=0)
    assert_allclose(np.triu(moments, 1), 0, atol=1e-4)
    assert_allclose([moments.diagonal()[:-1].sum(), moments[-1, -1]], [1, 0.04], rtol=1e-3)


@pytest.mark.parametrize("symmetry", ["mirror", "flips", "square"])
@pytest.mark.parametrize(
    "settings", [{}, {"second_order": 5}, {"coding": "triangle", "norm": "l2"}]
)
def test_symmetries_average_over_views(symmetry, settings):
    X = textures(4, (14, 19, 3))[0]
    net = network(symmetry=symmetry, pyramid=[(2, 3)], **settings).fit(X)
    assert_equals_oracle(net, X)
    turned = {"mirror": X[:, :, ::-1], "flips": X[:, ::-1], "square": np.rot90(X, axes=(1, 2))}
    assert_allclose(net.transform(turned[symmetry]), net.transform(X), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_resampling_equals_its_oracle(isa, rng, dtype):
    for _ in range(12):
        shape = (2, *rng.integers(1, 150, 2), rng.choice([1, 3, 5]))
        X, size = rng.uniform(0, 255, shape).astype(dtype), tuple(rng.integers(1, 60, 2))
        assert_allclose(resample(X, size, 2), oracles.resample(X, size), atol=1e-3)


def test_a_resolution_takes_every_size(rng):
    images = [
        rng.uniform(0, 255, size) for size in [(40, 60), (9, 9), (1, 1), (2, 900), (300, 200)]
    ]
    net = network(resolution=20, second_order=4).fit(images)
    assert np.isfinite(net.transform(images)).all()
    for index in (0, 1, 4):
        assert_equals_oracle(net, images[index][None])


def test_spherical_atoms_find_lines_of_either_sign(rng):
    lines = np.linalg.qr(rng.standard_normal((4, 4)))[0][:2]
    signals = rng.standard_normal((3000, 1)) * lines[rng.integers(2, size=3000)]
    net = network(
        n_features=2, filter_size=2, pyramid=(1,), normalize_patches=False, whitening=None
    )
    atoms = net.set_params(n_patches=3000).fit(signals.reshape(-1, 2, 2)).dictionaries_[0]
    assert_allclose(np.abs(atoms.reshape(2, 4) @ lines.T).max(axis=0), 1, atol=1e-2)


@pytest.mark.parametrize(("order", "classes"), [(3, 4), (20, 8), (33, 16)])
def test_bytes_round_the_features_and_multiply_like_them(isa, rng, order, classes):
    X = [*textures(10, (14, 14))[0], *textures(9, (15, 17))[0]][::-1]
    X[3], X[15] = X[15], X[3]
    net = network(second_order=order, precision="int8", norm="l2", pyramid=(2,)).fit(X)
    features, matrix = net.transform(X), net.model_.matrix(net.model_.read(X), 2)
    rounded = matrix.stored().values
    assert (np.abs(rounded - features).max(axis=1) <= np.abs(features).max(axis=1) / 253).all()
    rows, weights = rng.permutation(19)[:13], aligned_zeros((1, features.shape[1], classes))
    coefficients = rng.standard_normal((13, classes))
    matrix.add(rows, coefficients, weights)
    assert_allclose(weights[0], rounded[rows].T @ coefficients, atol=1e-5)
    assert_allclose(matrix.score(rows, weights), rounded[rows] @ weights[0], atol=1e-4)
    assert_allclose(matrix.squared_norms(), np.square(rounded).sum(axis=1), rtol=1e-5)


@pytest.mark.parametrize("matrix_log", [False, True])
def test_threads_do_not_change_the_features(matrix_log):
    X, large = textures(30, (20, 20, 3))[0], textures(1, (260, 270, 3))[0]
    net = network(second_order=24, symmetry="mirror", sqrt=True, matrix_log=matrix_log, n_jobs=1)
    net.fit(X)
    expected = net.transform(X), net.transform(large)
    net.set_params(n_jobs=3)
    assert_array_equal(net.transform(X), expected[0])
    assert_array_equal(net.transform(large), expected[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"second_order": 1},
        {"second_order": 4, "pooling": "max"},
        {"matrix_log": True},
        {"resolution": 0},
        {"symmetry": True},
        {"precision": "half"},
        {"contrast_floor": 0},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        network(**settings).fit(textures(4, (16, 16))[0])
