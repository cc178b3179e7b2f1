import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import shallowfast as sf
from shallowfast._linalg import coding_problem as _coding_problem
from shallowfast.classify.sparse import _base
from shallowfast.classify.sparse._grouping import content_groups

CLASSIFIERS = [sf.SRC, sf.CRC, sf.LowRankSRC, sf.WeightedLowRankSRC]
X, y = load_digits(return_X_y=True)
X.flags.writeable = False
TRAIN, TEST = slice(50), slice(200, 350)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def inapplicable_checks(estimator):
    reasons = {}
    if isinstance(estimator, sf.SRC):
        reasons["check_non_transformer_estimators_n_iter"] = "it iterates in predict, not in fit"
    if isinstance(estimator, sf.LowRankSRC):
        reasons["check_methods_subset_invariance"] = "the samples of a call are coded together"
    return reasons


# Weak links, since strong ones converge slowly on the checks' hundreds of atoms in a plane.
@parametrize_with_checks(
    [sf.SRC(), sf.CRC(), sf.LowRankSRC(eta=1e-3), sf.WeightedLowRankSRC(eta=1e-3)],
    expected_failed_checks=inapplicable_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_atoms", [50, 180])
@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_scores_are_the_residuals_of_the_coefficients(cls, n_atoms):
    model = cls().fit(X[:n_atoms], y[:n_atoms])
    A, D, Y = model.coefficients(X[TEST]), unit(X[:n_atoms]), unit(X[TEST])
    if cls is sf.CRC:
        assert_allclose(A @ (D @ D.T + model.alpha * np.eye(n_atoms)), Y @ D.T, atol=1e-9)
    parts = [sp.csr_array(A).toarray() * (y[:n_atoms] == c) for c in range(10)]
    residuals = np.array([np.linalg.norm(Y - part @ D, axis=1) for part in parts])
    if cls is sf.CRC:
        residuals /= np.linalg.norm(parts, axis=2)
    assert_allclose(model.decision_function(X[TEST]), -residuals.T, atol=1e-9)


def test_src_is_the_lasso_and_the_joint_form_without_links():
    expected = sf.ops.lasso(unit(X[TEST]), unit(X[TRAIN]), 0.01)
    for model in (sf.SRC(tol=1e-9), sf.LowRankSRC(eta=0, tol=1e-9)):
        codes = model.fit(X[TRAIN], y[TRAIN]).coefficients(X[TEST])
        assert_allclose(codes.toarray(), expected, atol=1e-6)


def test_links_draw_codes_together():
    def spread(eta):
        codes = sf.LowRankSRC(eta=eta).fit(X[TRAIN], y[TRAIN]).coefficients(X[TEST]).toarray()
        return codes.var(axis=0).sum()

    assert spread(0.5) < 0.9 * spread(0)


def test_distance_weights_are_relative_distances():
    D, Y = unit(X[TRAIN]), unit(X[TEST])
    distances = np.linalg.norm(Y[:, None] - D, axis=2)
    expected = sf.ops.lasso(Y, D, 0.01, distances / distances.min(axis=1, keepdims=True))
    model = sf.WeightedLowRankSRC(weights="distance", eta=0, tol=1e-9).fit(X[TRAIN], y[TRAIN])
    assert_allclose(model.coefficients(X[TEST]).toarray(), expected, atol=1e-6)


def test_walk_weights_are_the_odds_of_where_a_walk_ends():
    D, Y = unit(X[:20]), unit(X[TEST])
    mixes = sf.ops.lasso(Y, np.vstack([Y, D]), 0.01, 1 + 1e3 * np.eye(150, 170)).clip(0)
    steps, exits = ((mixes[:, :150] + mixes[:, :150].T) / 2) ** 2, mixes[:, 150:] ** 2
    chance = 0.99 / (steps.sum(axis=1) + exits.sum(axis=1))[:, None]
    ends = np.zeros_like(exits)
    for _ in range(2000):
        ends = chance * (exits + steps @ ends)
    arrivals = ends @ (y[:20, None] == y[:20]) + 1e-3
    expected = sf.ops.lasso(Y, D, 0.01, arrivals.max(axis=1, keepdims=True) / arrivals)
    model = sf.WeightedLowRankSRC(eta=0, tol=1e-9).fit(X[:20], y[:20])
    assert_allclose(model.coefficients(X[TEST]).toarray(), expected, atol=1e-4)


def test_the_walk_follows_a_class_away_from_its_atom():
    """Each class is a bump that slides off its one training sample, towards the other's."""
    steps = np.linspace(0, 1, 20)
    bumps = unit(np.exp(-(((steps - steps[:, None]) / 0.3) ** 2)))
    drift = 0.3 * steps[:, None] * bumps[0]
    samples, labels = np.block([[bumps, drift], [drift, bumps]]), np.repeat([0, 1], 20)
    known = np.tile(steps == 0, 2)
    plain, weighted = (
        cls().fit(samples[known], labels[known]).score(samples[~known], labels[~known])
        for cls in (sf.SRC, sf.WeightedLowRankSRC)
    )
    assert weighted > max(plain + 0.3, 0.9)


def test_the_weighted_form_gains_from_the_other_samples():
    plain, weighted = (
        cls().fit(X[TRAIN], y[TRAIN]).score(X[200:700], y[200:700])
        for cls in (sf.SRC, sf.WeightedLowRankSRC)
    )
    assert weighted > plain + 0.02


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_every_form_of_input_gives_the_same_scores(cls, monkeypatch):
    def scores(train, test, **options):
        return cls(**options).fit(train, y[TRAIN]).decision_function(test)

    expected = scores(X[TRAIN], X[TEST], n_jobs=1)
    assert (expected.argmax(axis=1) == y[TEST]).mean() > 0.75
    assert_array_equal(scores(X[TRAIN], X[TEST], n_jobs=3), expected)
    images = X.astype(np.uint8).reshape(-1, 8, 8)
    assert_allclose(scores(images[TRAIN], list(images[TEST])), expected, rtol=0.01, atol=0.02)
    for kept in (2**30, 0):
        monkeypatch.setattr(_base, "_KEPT_GRAM_BYTES", kept)
        monkeypatch.setattr(_base, "MAX_GRAM_BYTES", kept)
        monkeypatch.setattr(_coding_problem, "MAX_GRAM_BYTES", kept)
        for train in (X[TRAIN], sp.csr_matrix(X[TRAIN]), sp.csr_array(X[TRAIN], dtype=np.uint8)):
            assert_allclose(scores(train, sp.csc_array(X[TEST])), expected, atol=0.02)


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_on_the_features_of_a_network(cls):
    images = X.reshape(-1, 8, 8)
    model = make_pipeline(sf.PCANet((4, 4), 3, 4), cls()).fit(images[:100], y[:100])
    assert model.score(images[TEST], y[TEST]) > 0.8


@pytest.mark.parametrize("group_size", [1, 40, 512])
@pytest.mark.parametrize("cls", [sf.LowRankSRC, sf.WeightedLowRankSRC])
def test_joint_scores_ignore_order_and_copies(rng, cls, group_size):
    model = cls(group_size=group_size).fit(X[TRAIN], y[TRAIN])
    samples, order = X[200:290], rng.permutation(np.arange(120) % 90)
    expected = model.decision_function(samples)[order]
    assert_array_equal(model.decision_function(samples[order]), expected)


def test_groups_are_bounded_and_keep_clusters_whole(rng):
    clusters = rng.permutation(np.arange(400) % 8)
    points = np.eye(8, 20)[clusters] + rng.normal(size=(400, 20)) / 50
    groups, places = content_groups(points, 120, 1)
    assert max(map(len, groups)) <= 120
    assert_array_equal(np.concatenate(groups)[places], np.arange(400))
    assert sum(len(set(clusters[group])) for group in groups) == 8


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_copies_zeros_and_lone_samples(cls):
    train = np.vstack([X[:10], X[:3], np.zeros((1, 64))])
    model = cls().fit(train, list("abcdefghij") + list("abc") + ["z"])
    assert list(model.predict(X[:4])) == list("abcd")
    assert list(model.predict(X[7:8])) == ["h"]
    for samples in (np.zeros((2, 64)), train):
        assert np.isfinite(model.decision_function(samples)).all()


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning):
        sf.WeightedLowRankSRC(max_iter=1).fit(X[TRAIN], y[TRAIN]).predict(X[TEST])


@pytest.mark.parametrize(
    "bad", [{"alpha": 0}, {"eta": -1}, {"lam": 0}, {"weights": "x"}, {"group_size": 10**5}], ids=str
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        sf.WeightedLowRankSRC(**bad).fit(X[TRAIN], y[TRAIN])
