"""AutoClassifier with a user's transformers, a target recall, and settings that are kept."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.metrics import recall_score
from sklearn.preprocessing import FunctionTransformer

import shallowfast as sf
from oracles import textures
from shallowfast.classify.auto._calibration import threshold_for
from shallowfast.models import Threshold, all_classes, best_classes

NET = sf.KMeansNet(
    8, 3, coding="soft_threshold", pyramid=(1,), second_order=8, norm="l2", n_patches=1000
)


def given(**settings):
    return sf.AutoClassifier(nets=[NET], **settings)


def corner(X):
    return np.asarray(X)[:, 0, :3].astype(float)


def noisy(count, n_classes, rng):
    """Classes that overlap."""
    X, y = textures(3 * count, (12, 12))
    X, y = X[y < n_classes][:count], y[y < n_classes][:count]
    return X, np.where(rng.random(count) < 0.3, rng.integers(n_classes, size=count), y)


class Memory(TransformerMixin, BaseEstimator):
    """It gives away the label of any image that it was shown with one."""

    def fit(self, X, y=None):
        self.seen_ = {} if y is None else {x.tobytes(): own for x, own in zip(X, y, strict=True)}
        return self

    def transform(self, X):
        return np.array([[self.seen_.get(x.tobytes(), 0.5)] for x in X])


def test_a_transformer_adds_what_the_networks_cannot_see(rng):
    X, y = rng.uniform(0, 200, (150, 20, 20)), np.arange(150) % 3
    X[:, 0, :3] = 100 + 10 * np.eye(3)[y]
    model = sf.AutoClassifier("fast", extra_nets=[FunctionTransformer(corner)])
    model.fit(X[:45], y[:45], X_unlabeled=X[45:60])
    assert model.score(X[45:], y[45:]) > 0.95
    assert "FunctionTransformer; weight" in model.report()
    is_known, again = ~model.is_unknown(X), pickle.loads(pickle.dumps(model))
    assert_array_equal(again.predict_proba(X).argmax(axis=1)[is_known], model.predict(X)[is_known])
    assert model.is_unknown(np.zeros((1, 20, 20)))[0]
    assert model.transform(X).shape[1] == len(model.get_feature_names_out())


def test_useless_transformers_are_left_out():
    X, y = textures(60, (12, 12))
    noise = FunctionTransformer(lambda X: np.sin(1e3 * np.reshape(X, (len(X), -1))[:, :4]))
    constant = FunctionTransformer(lambda X: np.ones((len(X), 2)))
    assert len(given(extra_nets=[noise, constant]).fit(X, y).choices()) == 1


def test_labels_do_not_leak_through_a_transformer(rng):
    X, y = rng.uniform(0, 255, (60, 12, 12)), np.arange(60) % 2
    assert given(extra_nets=[Memory()]).fit(X, y).estimated_accuracy_ < 0.75


def test_net_weights_multiply_the_features(rng):
    X, y = rng.normal(size=(40, 6)), np.arange(40) % 2
    nets = [FunctionTransformer(lambda X: X[:, :2]), FunctionTransformer(lambda X: X[:, 2:])]
    weighted = sf.ShallowClassifier(nets, C=1, net_weights=[0.6, 0.8], tol=1e-8).fit(X, y)
    parts = [x / np.sqrt(np.square(x).sum(axis=1).mean()) for x in (X[:, :2], X[:, 2:])]
    scaled = np.hstack([0.6 * parts[0], 0.8 * parts[1]])
    plain = sf.ShallowClassifier(C=1, tol=1e-8).fit(scaled, y)
    assert_allclose(weighted.decision_function(X), plain.decision_function(scaled), atol=1e-3)
    with pytest.raises(ValueError, match="one per network"):
        sf.ShallowClassifier(nets, net_weights=[1]).fit(X, y)


@pytest.mark.parametrize(("n_classes", "label"), [(2, 0), (2, 1), (3, 1)])
def test_a_target_recall_holds_on_new_images_and_is_saved(rng, tmp_path, n_classes, label):
    X, y = noisy(900, n_classes, rng)
    model, new = given().fit(X[:450], y[:450]), X[450:]
    before, accuracy = model.predict_proba(new), model.estimated_accuracy_
    assert recall_score(y[450:], model.predict(new), average=None)[label] < 0.9
    sf.save(model.set_target_recall(label, 0.96), tmp_path / "model.safetensors")
    model = sf.load(tmp_path / "model.safetensors")
    predicted, is_known = model.predict(new), ~model.is_unknown(new)
    assert recall_score(y[450:], predicted, average=None)[label] > 0.9
    assert model.recall_[label] == pytest.approx(0.96, abs=0.01)
    assert model.estimated_accuracy_ < accuracy
    assert_array_equal(model.predict_proba(new), before)
    expected = np.where(before[:, label] > model.threshold_, label, before.argmax(axis=1))
    assert_array_equal(predicted[is_known], expected[is_known])
    rows = list(sf.predict_files(model, new[is_known]))
    assert [x.label for x in rows] == expected[is_known].tolist()
    assert_allclose([x.score for x in rows], before[is_known, expected[is_known]])
    assert clone(model).fit(X[:450], y[:450]).threshold_ == model.threshold_


@pytest.mark.parametrize("n_scores", [1, 4])
def test_a_threshold_only_ever_adds_to_its_class(rng, n_scores):
    scores = rng.normal(0, 2, (500, n_scores))
    odds = np.exp(all_classes(scores))
    for probability in (0.05, 0.4, 0.5):
        expected = np.where(odds[:, 0] > probability * odds.sum(axis=1), 0, best_classes(scores))
        assert_array_equal(best_classes(Threshold(0, probability).favour(scores)), expected)


def test_the_threshold_catches_its_share_on_average(rng):
    found = [threshold_for(x, 0, "a", 0.9).probability for x in rng.uniform(0, 0.5, (2000, 19))]
    assert 1 - 2 * np.mean(found) == pytest.approx(0.9, abs=0.005)


def test_settings_are_kept_for_a_new_class_with_calibrated_probabilities():
    X, y = textures(90, (20, 20))
    first = sf.AutoClassifier("fast").fit(X[:30][y[:30] < 2], y[:30][y[:30] < 2])
    second = first.without_search().fit(X[:60], y[:60])
    assert (second.choices(), second.n_compared_) == (first.choices(), 0)
    assert (len(first.classes_), len(second.classes_)) == (2, 3)
    assert np.median(second.predict_proba(X[60:])[np.arange(30), y[60:]]) > 0.8


def test_bad_options_are_named_and_change_nothing():
    X, y = textures(30, (12, 12))
    for settings, message in [
        ({"extra_nets": FunctionTransformer()}, "list of transformers"),
        ({"nets": []}, "list of KMeansNet"),
        ({"target_recall": ("scratch", 0.9)}, "one of the classes"),
        ({"target_recall": (0, 1.0)}, "below 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            given().set_params(**settings).fit(X, y)
    model = given().fit(X, y)
    with pytest.raises(ValueError, match="needs 99 held-out images of 0, and there are 10"):
        model.set_target_recall(0, 0.99)
    assert model.threshold_ is model.target_recall is None
