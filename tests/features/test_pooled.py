import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import oracles_pooled as oracles
import shallowfast as sf
from oracles import textures
from shallowfast._data.images import Images
from shallowfast.features.pooled._fixations import sample_by_saliency
from shallowfast.models import _layer

SMALL = {"n_features": 12, "filter_size": 3, "n_patches": 400}
QUICK_CDSAE = sf.CDSAE(**SMALL, tol=0.02)
NETWORKS = [QUICK_CDSAE, sf.KMeansNet(**SMALL), sf.CosineCKN(**SMALL)]
# Random atoms repeat if patches do, and ties would then decide between them.
CODINGS = {
    "rectifier": (clone(QUICK_CDSAE).set_params(sampling="random"), 0),
    "cosine": (sf.CosineCKN(**SMALL), 0),
    "triangle": (sf.KMeansNet(**SMALL), 0),
    "soft_threshold": (sf.KMeansNet(**SMALL, coding="soft_threshold"), 0.25),
    "vq": (sf.KMeansNet(**SMALL, coding="vq", dictionary="random"), 0),
    "llc": (sf.KMeansNet(**SMALL, coding="llc", dictionary="random", alpha=0.01), 0.01),
    "sparse": (sf.KMeansNet(**SMALL, coding="sparse", alpha=0.5), 0.5),
}


@pytest.fixture(params=NETWORKS, ids=lambda net: type(net).__name__)
def net(request):
    return clone(request.param)


def assert_equals_oracle(net, X, coding, tolerance=1e-4):
    expected = oracles.features(net, X, coding, CODINGS[coding][1])
    tolerance = max(tolerance, 1e-2) if coding == "sparse" else tolerance
    assert_allclose(net.transform(X), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("coding", CODINGS)
def test_each_coding_equals_its_oracle(isa, rng, coding):
    for height, width in [(9, 11), (23, 17), (8, 140), (14, 30)]:
        channels = rng.choice([1, 3, 4])
        net = clone(CODINGS[coding][0]).set_params(
            n_features=rng.choice([3, 16, 37] if coding == "sparse" else [3, 16, 37, 150]),
            filter_size=[tuple(rng.integers(2, 5, 2))],
            stride=1 if width > 100 else tuple(rng.integers(1, 4, 2)),
            pyramid=[2, (1, 3)],
            pooling=rng.choice(["mean", "max", "gaussian"]),
            center_bias=rng.choice([None, 0.5]),
            norm=rng.choice([None, "l2"]),
            normalize_patches=rng.random() < 0.7,
            whitening=rng.choice([None, 0.1]),
        )
        net.fit(rng.uniform(0, 255, (6, 16, 16, channels)))
        assert_equals_oracle(net, rng.uniform(0, 255, (2, height, width, channels)), coding)


@pytest.mark.parametrize("coding", ["rectifier", "cosine", "soft_threshold"])
@pytest.mark.parametrize("settings", [{"n_components": 5}, {"n_components": None, "sqrt": True}])
def test_stacked_layers_equal_their_oracle(coding, settings):
    X = textures(10, (21, 26, 3))[0]
    net = clone(CODINGS[coding][0]).set_params(
        n_features=(7, 9, 11), filter_size=(3, (2, 3), 2), pyramid=(2, 1), **settings
    )
    assert_equals_oracle(net.fit(X), X[:3], coding, 2e-3)


@pytest.mark.parametrize("count", [9, 24, 40])
def test_few_large_filters_on_a_wide_image(isa, rng, count):
    X = rng.uniform(0, 255, (2, 30, 150))
    net = sf.CosineCKN(count, 14, n_patches=2000, norm=None)
    assert_equals_oracle(net.fit(X), X, "cosine", 1e-3)


@pytest.mark.parametrize("height", range(1, 14))
def test_filters_of_each_height_with_and_without_winograd(isa, rng, height):
    X = rng.uniform(0, 255, (2, 40, 19, 5))
    net = clone(CODINGS["soft_threshold"][0]).set_params(dictionary="random", norm=None)
    net.set_params(n_features=70, filter_size=[(height, 7)], pyramid=[(41 - height, 1)])
    assert_equals_oracle(net.fit(X), X, "soft_threshold", 2e-5)


def test_convolving_twice_changes_nothing(monkeypatch):
    X = textures(2, (40, 150, 3))[0]
    net = clone(CODINGS["rectifier"][0]).fit(X)
    expected = net.transform(X)
    monkeypatch.setattr(_layer, "_KEPT_BYTES", 0)
    assert_array_equal(pickle.loads(pickle.dumps(net)).transform(X), expected)


def test_cdsae_without_contrast_normalisation():
    X = textures(6, (12, 12, 3))[0]
    assert_equals_oracle(clone(QUICK_CDSAE).set_params(lcn_window=None).fit(X), X, "rectifier")


def test_threads_and_batches_do_not_change_the_features(net):
    X, large = textures(30, (20, 20, 3))[0], textures(1, (150, 170, 3))[0]
    one = net.set_params(n_features=70, n_jobs=1).fit(X)
    three = clone(net).set_params(n_jobs=3).fit(X)
    assert_array_equal(three.transform(X), one.transform(X))
    assert_array_equal(three.transform(large), one.transform(large))
    mixed = three.transform([X[0], large[0], X[1]])
    assert_array_equal(mixed, np.vstack([one.transform(x[None]) for x in (X[0], large[0], X[1])]))


def test_whitening_and_standardising():
    X = textures(40, (12, 12))[0]
    net = sf.KMeansNet(8, 3, normalize_patches=False, whitening=1e-8).fit(X)
    whitening = net.whitenings_[0]
    z = sf.ops.extract_patches(X, 3).reshape(-1, 9) @ whitening[:, :-1].T + whitening[:, -1]
    assert_allclose(z.T @ z / len(z), np.eye(9), atol=1e-3)
    features = net.transform(X)
    assert_allclose(features.mean(axis=0), 0, atol=1e-3)
    assert_allclose(features.std(axis=0), 1, atol=0.1)


def test_classifies_textures_with_unlabelled_images(net):
    X, y = textures(240, (24, 24))
    model = sf.ShallowClassifier(
        net.set_params(n_features=32, filter_size=5, n_patches=3000, pyramid=[1])
    )
    model.fit(X[:90], y[:90], X_unlabeled=X[90:150])
    assert pickle.loads(pickle.dumps(model)).score(X[150:], y[150:]) > 0.9
    assert not np.array_equal(model.nets_[0].filters_[0], net.fit(X[:90]).filters_[0])


def test_saliency_sampling_draws_four_to_one(rng):
    X = np.zeros((5, 30, 30, 1), np.uint8)
    X[:, 5:17, 5:17] = rng.integers(100, 256, (5, 12, 12, 1))
    for scattered, count in ((False, 125), (True, 5)):
        samples = sample_by_saliency(Images.of(X), (5, 5), count, scattered, rng, 1)
        assert samples.shape == (count, 5, 5, 1)
        on_the_object = samples > 0 if scattered else samples.any(axis=(1, 2, 3))
        assert on_the_object.mean() == pytest.approx(0.8, abs=0.15 if scattered else 0.04)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        sf.CDSAE(**SMALL, max_iter=2).fit(textures(4)[0])


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("value", [0, 200])
def test_constant_images_give_finite_features(coding, value):
    flat, net = np.full((6, 10, 10, 3), value, np.uint8), clone(CODINGS[coding][0])
    assert np.isfinite(net.fit(flat).transform(flat)).all()
    assert np.isfinite(net.fit(textures(6, (10, 10, 3))[0]).transform(flat)).all()


def test_another_scale_is_refused(net):
    X = textures(8)[0]
    for fitted, other in [(X, X / 255), (X / 255, X), (X * np.uint16(16), X), (X, X - 128.0)]:
        with pytest.raises(ValueError, match="one scale"):
            net.fit(fitted).transform(other)
    with pytest.raises(ValueError, match="X_unlabeled"):
        net.fit(X, X_unlabeled=X / 255)
    assert np.isfinite(net.fit(X).transform(X // 100)).all()


def test_the_scale_itself_does_not_matter():
    X, net = textures(8)[0], sf.KMeansNet(**SMALL, dictionary="random")
    assert_allclose(net.fit_transform(X / 255), net.fit_transform(X), atol=1e-3)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.ones((3, 2, 9)), "smaller than a filter"),
        (np.ones((3, 3, 9)), "pyramid"),
        (np.full((3, 9, 9), np.nan), "NaN"),
        (np.full((3, 9, 9), 1e20), "Rescale"),
        (np.ones((3, 9, 10, 300)), "fewer channels"),
    ],
)
def test_bad_images_are_named(net, X, cause):
    with pytest.raises(ValueError, match=cause):
        net.fit(X)


def test_every_parameter_is_checked(net):
    X = textures(4)[0]
    for name in net.get_params().keys() - {"verbose", "random_state"}:
        with pytest.raises(ValueError, match=name):
            clone(net).set_params(**{name: "wrong"}).fit(X)


def test_estimator_checks(net):
    net.set_params(n_features=2, filter_size=[(1, 1)], pyramid=[1], image_shape=(1, -1))
    check_estimator(net.set_params(normalize_patches=False), on_skip=None)
