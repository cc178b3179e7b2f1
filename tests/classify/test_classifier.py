import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC

import oracles
import shallowfast as sf
from shallowfast import _core
from shallowfast._linalg.matrices import RecomputedMatrix
from shallowfast._support import memory as _memory
from shallowfast.classify.svm import _batches, _plan, _sketch
from shallowfast.models import DualWeights

X, y = oracles.textures(240, (12, 12))
NET = sf.PCANet((3, 5), 3, 6)


@pytest.fixture(params=["gram", "batches"])
def form(request, monkeypatch):
    """Put small problems through the form meant for few samples, and the one for many."""
    if request.param == "batches":
        monkeypatch.setattr(_plan, "_MAX_GRAM_ROWS", 0)
        monkeypatch.setattr(_batches, "BATCH_ROWS", 50)


def objective(model, features, labels, C):
    signs = np.where(labels[:, None] == model.classes_, 1, -1)[:, -len(model.intercept_) :]
    scales = getattr(model, "scales_", [1])
    losses = np.maximum(1 - signs * (features @ model.coef_.T + model.intercept_), 0) ** 2
    return (
        C * losses.sum(axis=0)
        + (((model.coef_ * scales[0]) ** 2).sum(axis=1) + model.intercept_**2) / 2
    )


def unit_scale(features, weights=None):
    features = features.toarray().astype(float)
    return features / np.sqrt(np.average((features**2).sum(axis=1), weights=weights))


def liblinear(features, labels, sample_weight=None, **options):
    return LinearSVC(tol=1e-9, max_iter=10**5, **options).fit(features, labels, sample_weight)


@pytest.mark.parametrize(
    "options", [{}, {"pyramid": (2, 1)}, {"norm": "tied_rank"}, {"block_size": None}]
)
@pytest.mark.parametrize("classes", [2, 3, 20])
def test_objective_is_that_of_linear_svc(form, options, classes):
    labels = np.arange(len(X)) % classes
    net = sf.PCANet(**NET.get_params() | options)
    model = sf.ShallowClassifier(net, C=2.0, tol=1e-7).fit(X, labels)
    raw = model.nets_[0].transform(X)
    peer = liblinear(unit_scale(raw), labels, C=2)
    assert_allclose(
        objective(model, raw, labels, 2), objective(peer, unit_scale(raw), labels, 2), rtol=1e-5
    )
    assert_allclose(model.decision_function(X), peer.decision_function(unit_scale(raw)), atol=2e-3)


@pytest.mark.parametrize("tol", [0.3, 0.01])
def test_the_reported_gap_bounds_the_true_one(isa, form, tol):
    model = sf.ShallowClassifier(NET, C=30.0, tol=tol).fit(X, y)
    raw = model.nets_[0].transform(X)
    best = objective(liblinear(unit_scale(raw), y, C=30), unit_scale(raw), y, 30)
    assert np.max(1 - best / objective(model, raw, y, 30)) <= model.duality_gap_ <= tol


def test_it_converges_whatever_the_sketch_is_worth(monkeypatch):
    monkeypatch.setattr(_plan, "_MAX_GRAM_ROWS", 0)
    monkeypatch.setattr(_batches, "BATCH_ROWS", 16)
    monkeypatch.setattr(_sketch, "_leading_components", lambda design, rng: np.zeros((240, 1)))
    assert sf.ShallowClassifier(NET, C=1.0, tol=1e-4).fit(X, y).duality_gap_ <= 1e-4


def test_stopping_early_warns(form):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert sf.ShallowClassifier(NET, tol=1e-30, max_iter=1).fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_are_those_of_linear_svc(form, rng, classes):
    labels, weights = y % classes, rng.uniform(0.2, 3, len(y))
    options = {"C": 1.0, "class_weight": {0: 5.0, 1: 0.5}}
    model = sf.ShallowClassifier(NET, tol=1e-7, **options).fit(X, labels, weights)
    features = unit_scale(model.nets_[0].transform(X), weights)
    peer = liblinear(features, labels, weights, **options)
    assert_allclose(model.decision_function(X), peer.decision_function(features), atol=2e-3)


def test_balanced_weights_and_zero_weights():
    rare = np.arange(240) % 12 == 0
    balanced = sf.ShallowClassifier(NET, class_weight="balanced").fit(X, rare)
    explicit = sf.ShallowClassifier(NET, class_weight={False: 240 / 440, True: 6}).fit(X, rare)
    assert_allclose(balanced.decision_function(X), explicit.decision_function(X), atol=1e-4)
    dropped = sf.ShallowClassifier(NET).fit(X, y, sample_weight=y != 1)
    assert_array_equal(dropped.coef_, sf.ShallowClassifier(NET).fit(X[y != 1], y[y != 1]).coef_)


@pytest.mark.parametrize(
    "names", [["b", "a", "é"], [-1, 7, 3], [2.0, 0.0, 1.0], [True, False, True]]
)
def test_any_labels(names):
    labels = np.array(names)[y]
    predicted = sf.ShallowClassifier(NET).fit(X[:180], list(labels[:180])).predict(X[180:])
    assert predicted.dtype == labels.dtype
    assert (predicted == labels[180:]).mean() > 0.7


def test_one_image_for_each_of_many_classes():
    assert sf.ShallowClassifier(NET).fit(X, np.arange(240)).score(X, np.arange(240)) == 1


@pytest.mark.parametrize("convert", [sparse.csc_matrix, lambda x: x.toarray()])
def test_features_in_place_of_a_network(form, convert):
    model = sf.ShallowClassifier(NET, tol=1e-7).fit(X, y)
    features = convert(model.nets_[0].transform(X))
    direct = sf.ShallowClassifier(C=model.C_, tol=1e-7).fit(features, y)
    assert_allclose(direct.decision_function(features), model.decision_function(X), atol=2e-3)


def test_a_list_of_networks_frozen_or_foreign(form):
    frozen = FrozenEstimator(sf.PCANet((2, 4), 3).fit(X[:5]))
    foreign = make_pipeline(sf.RandNet((3,), 3, 4), MaxAbsScaler())
    model = sf.ShallowClassifier([NET, frozen, foreign], C=1.0, tol=1e-7).fit(X, y)
    assert model.nets_[1] is frozen
    assert not hasattr(NET, "filters_")
    parts = [net.transform(X) for net in model.nets_]
    features = np.hstack([unit_scale(part) for part in parts])
    expected = liblinear(features, y).decision_function(features)
    assert_allclose(model.decision_function(X), expected, atol=2e-3)
    assert_allclose(sparse.hstack(parts) @ model.coef_.T + model.intercept_, expected, atol=2e-3)


@pytest.mark.parametrize("wrap", [lambda net: net, make_pipeline])
def test_flips(form, wrap):
    net = FrozenEstimator(wrap(sf.PCANet((3, 5), 3, 6)).fit(X))
    model = sf.ShallowClassifier(net, C=1.0, flip=True, tol=1e-7).fit(X, y)
    both = sf.ShallowClassifier(net, C=1.0, tol=1e-7).fit(
        np.vstack([X, X[:, :, ::-1]]), np.tile(y, 2)
    )
    expected = (both.decision_function(X) + both.decision_function(X[:, :, ::-1])) / 2
    assert_allclose(model.decision_function(X), expected, atol=2e-3)


def test_images_of_different_sizes(form):
    images = [image[: 9 + i % 4] for i, image in enumerate(X)]
    model = sf.ShallowClassifier(sf.PCANet((3, 5), 3, grid=2), flip=True).fit(images, y)
    one_by_one = np.vstack([model.decision_function([image]) for image in images[:40]])
    assert_allclose(model.decision_function(images[:40]), one_by_one, atol=1e-5)


def test_cross_validation_lowers_the_cost_for_noisy_labels(rng):
    features = rng.normal(size=(1000, 400))
    labels = features[:, :100].sum(axis=1) + 8 * rng.normal(size=1000) > 0
    auto, cv = (sf.ShallowClassifier(C=C).fit(features, labels) for C in ("auto", "cv"))
    assert cv.C_ < auto.C_


def test_codes_past_the_budget_are_recomputed(monkeypatch):
    monkeypatch.setattr(_plan, "_MAX_GRAM_ROWS", 0)
    expected = sf.ShallowClassifier(NET, tol=1e-6).fit(X, y).decision_function(X)
    made = []
    monkeypatch.setattr(
        _plan, "RecomputedMatrix", lambda *a: made.append(RecomputedMatrix(*a)) or made[-1]
    )
    assert_allclose(
        sf.ShallowClassifier(NET, tol=1e-6, cache_size=5e-5).fit(X, y).decision_function(X),
        expected,
        atol=5e-3,
    )
    assert made[0].batch_size < len(X)


def test_too_many_weights_give_way_to_the_gram_form():
    model = sf.ShallowClassifier(sf.PCANet((8, 16), 5, 3), C=1.0, tol=1e-7).fit(X[:30], y[:30])
    assert isinstance(model.model_.weights[0], DualWeights)
    features = model.nets_[0].transform(X[:50])
    features = features[:, np.unique(features.indices)].toarray() / model.scales_[0]
    expected = liblinear(features[:30], y[:30]).decision_function(features[30:])
    assert_allclose(model.decision_function(X[30:50]), expected, atol=2e-3)


def test_what_cannot_fit_is_refused(monkeypatch):
    for module in (_plan, _memory):
        monkeypatch.setattr(module, "available_memory", lambda: 10**9)
    many = np.broadcast_to(X[0], (50000, 12, 12))
    with pytest.raises(MemoryError, match=r"would take [\d,.]+ GB.*fewer filters"):
        sf.ShallowClassifier(sf.RandNet((8, 16), 5, 3)).fit(many, np.arange(50000) % 3)


def test_results_do_not_depend_on_the_threads():
    images, labels = oracles.textures(1500, (16, 16), classes=5)
    one, many = (
        sf.ShallowClassifier(sf.PCANet((6, 6), 3, 8), n_jobs=n).fit(images, labels) for n in (1, 5)
    )
    assert_array_equal(one.coef_, many.coef_)
    assert_array_equal(one.decision_function(images), many.decision_function(images))
    assert_array_equal(one.decision_function(images[7:8]), many.decision_function(images)[7:8])


def test_n_jobs_reaches_the_networks_after_fit_too(monkeypatch):
    model = sf.ShallowClassifier([NET, FrozenEstimator(sf.DCTNet().fit(X))], n_jobs=3).fit(X, y)
    seen, encode = set(), _core.encode
    monkeypatch.setattr(_core, "encode", lambda *args: seen.add(args[-1]) or encode(*args))
    model.set_params(n_jobs=7).predict(X)
    assert seen == {7}
    assert model.nets_[0].n_jobs is None


def test_a_class_of_weight_zero_is_never_predicted(form):
    assert 1 not in sf.ShallowClassifier(NET, class_weight={1: 0}).fit(X, y % 2).predict(X)


def test_constant_images_give_finite_scores(form):
    flat = np.zeros((9, 12, 12))
    assert np.isfinite(
        sf.ShallowClassifier(sf.DCTNet()).fit(flat, y[:9]).decision_function(flat)
    ).all()


def test_verbose_draws_on_standard_error(capsys):
    sf.ShallowClassifier(NET, verbose=True).fit(X, y)
    captured = capsys.readouterr()
    assert captured.out == ""
    assert all(step in captured.err for step in ("Learning filters", "Encoding", "Training"))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (X, y * 0), "only one class"),
        ({}, (X, y[:-1]), "240 samples, but y has 239"),
        ({}, (X[:0], y[:0]), "no images"),
        ({}, (X, y + 0.5), "continuous"),
        ({}, (X, np.array([1, "a", None] * 80, object)), "missing"),
        ({}, (X, y, -np.ones(240)), "not negative"),
        ({}, (X, y, y == 0), "only one class"),
        ({"net": None}, (X, y), "pass a network"),
        ({"net": "pcanet"}, (X, y), "net must be"),
        ({"C": 0}, (X, y), "C must be"),
        ({"C": "best"}, (X, y), "'auto', 'cv'"),
    ],
)
def test_bad_input(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.ShallowClassifier(**{"net": NET} | options).fit(*arguments)
