import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, special
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import shallowfast as sf
from oracles import textures
from shallowfast._data.folds import sample_evenly
from shallowfast.classify.auto._calibration import calibrate
from shallowfast.classify.auto._classifier import _plan_folds
from shallowfast.classify.auto._efforts import EFFORTS
from shallowfast.classify.auto._novelty import _upper_quantile
from shallowfast.classify.auto._ridge import _RIDGE, LeaveGroupOutRidge, unit_gram

DIGITS = load_digits()


def fast(**settings):
    return sf.AutoClassifier("fast", **settings)


@pytest.fixture(scope="module")
def digits_model():
    return fast().fit(DIGITS.images[:1200], DIGITS.target[:1200])


def test_it_is_accurate_and_knows_how_accurate(digits_model):
    X, y = DIGITS.images[1200:], DIGITS.target[1200:]
    probabilities, accuracy = digits_model.predict_proba(X), digits_model.score(X, y)
    assert accuracy > 0.96
    assert digits_model.estimated_accuracy_ == pytest.approx(accuracy, abs=0.03)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), digits_model.predict(X))
    assert f"{digits_model.estimated_accuracy_:.1%}" in digits_model.report()


def test_the_choice_is_an_ordinary_classifier(digits_model):
    X, chosen = DIGITS.images[1200:], digits_model.best_estimator_
    again = clone(chosen).fit(DIGITS.images[:1200], DIGITS.target[:1200])
    assert np.mean(again.predict(X) == chosen.predict(X)) > 0.99
    scores = digits_model.transform(X) @ chosen.coef_.T + chosen.intercept_
    assert_allclose(scores, chosen.decision_function(X), atol=0.05)


def test_the_evidence_sums_to_the_score():
    X, y = textures(12, (26, 44, 3))
    model = fast().fit(X, y)
    constant = model.gain_ * model.best_estimator_.intercept_ + model.offsets_
    evidence = sf.plot.evidence_map(model, X[0], 1)
    assert evidence.shape == (26, 44)
    assert evidence.sum() == pytest.approx(
        (model.decision_function(X[:1])[0] - constant)[1], abs=1e-3
    )


@pytest.mark.parametrize("effort", EFFORTS)
def test_results_depend_on_neither_run_nor_threads(effort):
    X, y = DIGITS.images[:60], DIGITS.target[:60]
    one, three = (sf.AutoClassifier(effort, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert one.report() == three.report()
    assert_array_equal(one.predict_proba(X), three.predict_proba(X))


def test_symmetry_is_used_only_where_it_holds(rng):
    shapes = np.kron(rng.uniform(0, 255, (8, 6, 6)), np.ones((4, 4)))

    def symmetry(images, labels):
        noisy = images + rng.normal(0, 20, images.shape)
        return fast().fit(noisy, labels).best_estimator_.nets_[0].symmetry

    both_ways = np.concatenate([shapes, shapes[:, :, ::-1]])
    assert symmetry(both_ways, np.arange(16) % 8) is not None
    assert symmetry(np.tile(both_ways, (2, 1, 1)), np.arange(32) % 16) is None


def test_copies_and_groups_do_not_leak(rng):
    parts, labels = rng.uniform(0, 255, (60, 24, 24)), np.arange(60) % 2
    X, y, groups = np.tile(parts, (3, 1, 1)), np.tile(labels, 3), np.tile(np.arange(60), 3)
    shots = np.concatenate([parts, parts[:, ::-1], parts[:, :, ::-1]])
    assert fast().fit(shots, y).estimated_accuracy_ > 0.9  # the leak that groups must stop
    assert fast().fit(shots, y, groups=groups.astype(str)).estimated_accuracy_ < 0.65
    assert fast().fit(X, y, groups=np.arange(180)).estimated_accuracy_ < 0.65
    model = fast().fit(X * rng.uniform(0.8, 1, (180, 1, 1)) + rng.normal(0, 2, X.shape), y)
    assert model.estimated_accuracy_ < 0.65
    assert "Found 120 near copies" in model.report()


def test_one_image_per_class_gives_a_model_and_no_estimate():
    X, y = textures(30, (24, 24))
    model = sf.AutoClassifier().fit(X[:3], y[:3])
    assert np.isnan(model.estimated_accuracy_)
    assert "No class has two" in model.report()
    assert model.score(X[3:], y[3:]) > 0.8


def test_a_rare_class_counts_as_much_as_a_common_one(rng):
    X, y = DIGITS.images + rng.normal(0, 5, DIGITS.images.shape), DIGITS.target
    common, rare = (rng.permutation(np.flatnonzero(y == digit)) for digit in (3, 8))
    rows, others = np.r_[common[:120], rare[:8]], np.r_[common[120:], rare[8:]]
    balanced, plain = (
        recall_score(y[others], model.fit(X[rows], y[rows]).predict(X[others]), average=None)
        for model in (fast(), fast(class_weight=None))
    )
    assert balanced.min() > 0.65
    assert plain[1] < balanced[1] - 0.1


def test_classes_that_do_not_differ_are_reported_as_guesswork(rng, digits_model):
    model = fast().fit(rng.uniform(0, 255, (200, 12, 12)), ["good"] * 190 + ["bad\x1b[2J"] * 10)
    assert model.estimated_balanced_accuracy_ < 0.65
    assert "no better than guessing" in model.report()
    assert "no better than guessing" not in digits_model.report()
    assert f"  bad\\x1b[2J       10  {model.recall_[0]:6.1%}" in model.report().splitlines()


def test_recall_is_that_of_the_held_out_probabilities(digits_model):
    probabilities, y = digits_model.held_out_proba_, DIGITS.target[:1200]
    held = ~np.isnan(probabilities[:, 0])
    assert held.sum() == digits_model.n_held_out_
    expected = recall_score(y[held], probabilities[held].argmax(axis=1), average=None)
    assert_allclose(digits_model.recall_, expected)
    assert_array_equal(digits_model.class_sizes_, np.bincount(y))
    assert expected.mean() - 0.01 < digits_model.estimated_balanced_accuracy_ <= expected.mean()


def test_mixed_sizes_flat_rows_and_unlabelled_images(rng):
    X, y = textures(45, (40, 40))
    crops = [x[: rng.integers(28, 41), : rng.integers(28, 41)] for x in X]
    plain, helped = (fast().fit(crops[:15], y[:15], X_unlabeled=u) for u in (None, crops[15:30]))
    assert helped.score(crops[30:], y[30:]) > 0.9
    assert not np.allclose(plain.transform(X[:1]), helped.transform(X[:1]))
    flat = fast(image_shape=(40, 40)).fit(X[:15].reshape(15, -1), y[:15])
    assert flat.score(X[15:].reshape(30, -1), y[15:]) > 0.9


def test_photographs_are_never_copied_whole(rng):
    tiles, y = textures(9, (30, 40, 3))
    X = [tile.repeat(100, axis=0).repeat(100, axis=1) for tile in tiles]
    tracemalloc.start()
    predicted = fast().fit(X[:6], y[:6]).predict(X[6:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(predicted, y[6:])
    assert peak < 3 * X[0].nbytes


def test_blank_images_give_no_confidence():
    model = fast().fit(np.zeros((8, 10, 10)), np.arange(8) % 2)
    assert_allclose(model.predict_proba(np.zeros((1, 10, 10))), 0.5, atol=0.2)


def test_bad_input_is_named():
    X, y = textures(9, (10, 10))
    with pytest.raises(NotFittedError):
        fast().predict(X)
    for model, arguments, message in [
        (sf.AutoClassifier("quick"), (X, y), "effort"),
        (fast(), (X, y, [0, 1]), "groups has shape"),
        (fast(class_weight="even"), (X, y), "class_weight"),
        (fast(), (X, 0 * y), "only one class"),
        (fast(), (X * np.nan, y), "NaN"),
        (fast(), (X.reshape(9, -1), y), "image_shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)


def test_the_closed_form_equals_refitting_without_each_group(rng):
    labels, groups = np.arange(24) % 3, np.r_[np.arange(12), np.arange(12) // 4 + 12]
    gram = unit_gram(rng.standard_normal((24, 30)) + 2 * np.eye(30)[labels])
    targets, predicted = np.eye(3)[labels], np.zeros((24, 3))
    for group in range(15):
        held, kernel = groups == group, gram + 1.0
        duals = np.linalg.solve((kernel + _RIDGE * np.eye(24))[~held][:, ~held], targets[~held])
        predicted[held] = kernel[held][:, ~held] @ duals
    wanted, got = targets - 1 / 3, predicted - predicted.mean(axis=0)
    expected = np.square(wanted - got * np.vdot(wanted, got) / np.vdot(got, got)).sum(axis=1)
    scores = LeaveGroupOutRidge(labels, groups).score(gram)
    assert_allclose(scores.losses, expected, atol=1e-4)
    assert_array_equal(scores.correct, got.argmax(axis=1) == labels)


def test_calibration_recovers_the_odds(rng):
    scores, sizes = rng.standard_normal((20_000, 3)), np.array([10, 100, 1000])
    truth = special.softmax(2 * scores + 0.5 * np.log(sizes), axis=1)
    labels = (truth.cumsum(axis=1) < rng.random((20_000, 1))).sum(axis=1)
    gain, offsets = calibrate(scores, labels, sizes, np.ones(3))
    assert_allclose(special.softmax(gain * scores + offsets, axis=1), truth, atol=0.03)


def test_a_rare_class_in_a_large_set_is_held_out_whole(rng):
    labels = np.r_[np.zeros(20_000, int), np.ones(8, int)]
    assert (_plan_folds(labels, np.arange(20_008), rng)[20_000:] >= 0).all()
    assert np.sum(_plan_folds(np.arange(20_000) % 2, np.arange(20_000), rng) >= 0) == 4000


def test_the_search_samples_rare_classes_and_distinct_groups(rng):
    labels = np.r_[np.zeros(1000, int), np.ones(5, int)]
    groups = np.r_[np.zeros(990, int), np.arange(1, 16)]
    rows = sample_evenly(labels, groups, 20, rng)
    assert len(rows) == 20
    assert len(np.unique(groups[rows])) == 16


def test_image_shape_vouches_for_many_channels(rng):
    X = rng.random((8, 3, 3, 30))
    X[::2] += 1
    model = sf.AutoClassifier("fast", image_shape=(3, 3, 30)).fit(X, np.arange(8) % 2)
    assert model.predict(X).shape == (8,)


def test_the_report_names_what_the_estimate_cannot_see():
    digits = load_digits()
    rows = np.r_[np.flatnonzero(digits.target == 3)[:50], 8]
    model = sf.AutoClassifier("fast").fit(digits.images[rows], digits.target[rows])
    assert model.unvalidated_classes_.tolist() == [8]
    assert "leaves out 1 class(es): 8." in model.report()


def test_the_estimate_from_two_images_per_class_is_that_of_one(rng):
    X, y = DIGITS.images, DIGITS.target
    first, second = np.array([rng.choice(np.flatnonzero(y == c), 2, False) for c in range(10)]).T
    model = fast().fit(X[np.r_[first, second]], y[np.r_[first, second]])
    from_one = [
        clone(model.best_estimator_).fit(X[a], y[a]).score(X[b], y[b])
        for a, b in [(first, second), (second, first)]
    ]
    assert model.estimated_accuracy_ == pytest.approx(np.mean(from_one), abs=0.1)
    assert "too low" in model.report()


def test_nullable_labels():
    X, y = load_digits().images[:40], 2**53 + np.arange(40) % 10
    model = sf.AutoClassifier("fast").fit(X, pd.Series(y, dtype="Int64"))
    assert_array_equal(model.classes_, y[:10], strict=True)
    with pytest.raises(ValueError, match="missing"):
        model.fit(X, pd.Series(["a", "b", None, "a"] * 10, dtype="string"))


def exposed(images, factor):
    return np.rint(images * factor).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("count", [30, 700])
def test_images_like_none_in_training_are_unknown(rng, count):
    order = rng.permutation(len(DIGITS.target))
    X, y = exposed(np.kron(DIGITS.images[order], np.ones((2, 2))), 15), DIGITS.target[order]
    model = fast().fit(X[:count], y[:count])
    assert model.is_unknown(X[1200:]).mean() < 0.03
    blanks = np.ones((4, 16, 16)) * [[[0]], [[3]], [[128]], [[255]]]
    noise, waves = rng.uniform(0, 255, (20, 16, 16)), textures(30, (16, 16))[0]
    strangers = exposed(np.concatenate([blanks, noise, waves]), 1)
    assert model.is_unknown(strangers).all()
    assert_allclose(model.predict_proba(strangers), 1 / len(model.classes_), rtol=1e-12)
    assert set(model.predict(strangers)) <= set(model.classes_)
    mixed = np.concatenate([strangers[::6], X[1200:1220]])
    assert_array_equal(model.is_unknown(mixed), [model.is_unknown(x[None])[0] for x in mixed])


@pytest.mark.parametrize("count", [12, 60, 600])
def test_the_threshold_is_exceeded_about_as_often_as_asked(rng, count):
    limits = [_upper_quantile(rng.exponential(size=count), 0.01) for _ in range(2000)]
    assert 0.008 < np.exp(-np.array(limits)).mean() < 0.02


def test_exposure_costs_nothing_where_shape_decides():
    X, y = exposed(DIGITS.images, 15), DIGITS.target
    model = fast().fit(X[:150], y[:150])
    assert "exposure" not in model.report()
    usual, *changed = (model.score(exposed(X[1000:], x), y[1000:]) for x in (1, 0.5, 1.3))
    assert min(changed) > usual - 0.02
    assert_allclose(model.transform(0.37 * X[:5]), model.transform(X[:5]), atol=1e-4)


def test_highlights_like_those_of_the_training_copies_are_not_unknown():
    X, y = textures(90, (20, 20))
    X = np.rint(80 + (X - X.min()) * (170 / np.ptp(X))).astype(np.uint8)
    model, brighter = fast().fit(X[:60], y[:60]), exposed(X[60:], 1.3)
    assert np.mean(brighter == 255) > 0.04
    assert model.is_unknown(brighter).mean() < 0.15


def test_brightness_is_used_where_it_decides_and_other_exposures_are_then_unknown(rng):
    y = np.arange(120) % 2
    patterns = ndimage.gaussian_filter(rng.normal(1, 0.4, (120, 20, 20)), (0, 1, 1))
    X = patterns * (110 + 20 * y + rng.uniform(-4, 4, 120))[:, None, None]
    model = fast().fit(exposed(X[:60], 1), y[:60])
    assert "depends on the exposure" in model.report()
    assert model.score(exposed(X[60:], 1), y[60:]) > 0.9
    assert model.is_unknown(exposed(X[60:], 0.5)).all()
    assert model.is_unknown(exposed(X[60:], 1.5)).all()


def test_a_small_defect_in_a_large_image_is_found_and_located(rng):
    y = np.arange(72) % 3 == 0
    X = ndimage.gaussian_filter(rng.normal(128, 60, (72, 128, 128)), (0, 1, 1))
    spots = rng.integers(12, 110, (72, 2))
    for image, (top, left) in zip(X[::3], spots[::3], strict=True):
        image[top, left - 5 : left + 5] -= 70
    model = fast().fit(X[:42], y[:42])
    assert "small details" in model.report()
    assert model.score(X[42:], y[42:]) > 0.9
    for row in range(42, 57, 3):
        evidence = sf.plot.evidence_map(model, X[row], True)
        assert np.abs(np.unravel_index(evidence.argmax(), evidence.shape) - spots[row]).max() <= 8


@pytest.mark.parametrize("value", [1e9, -1e6])
def test_one_wild_pixel_does_no_harm(value):
    X, y = DIGITS.images[:150].copy(), DIGITS.target[:150]
    new = DIGITS.images[1000:1400], DIGITS.target[1000:1400]
    usual = fast().fit(X, y).score(*new)
    X[7, 3, 3] = value
    assert fast().fit(X, y).score(*new) > usual - 0.04


def test_hundreds_of_channels(rng):
    X, y = textures(24, (8, 8))
    X = X[..., None] * rng.uniform(0.5, 1, 230)
    assert fast().fit(X[:12], y[:12]).score(X[12:], y[12:]) > 0.9
    with pytest.raises(ValueError, match="at most 2,048"):
        fast(image_shape=(2, 2, 3000)).fit(np.ones((2, 2, 2, 3000)), [0, 1])


def test_features_have_names(digits_model):
    width = digits_model.transform(DIGITS.images[:1]).shape[1]
    assert len(set(digits_model.get_feature_names_out())) == width


# The checks pass short rows, which are read as signals.
@parametrize_with_checks([fast(image_shape=(1, -1))])
def test_estimator_checks(estimator, check):
    check(estimator)
