import json
import weakref
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import oracles
import shallowfast as sf
from image_files import NAMES, Picky, class_folders, small_net, small_pipeline, write


def rows_of(review, name):
    return [x.row for x in review.lists[name].entries]


@pytest.fixture(scope="module")
def flipped():
    X, y = oracles.textures(90)
    y[[5, 40, 77]] = (y[[5, 40, 77]] + 1) % 3
    y = np.array([2, 10, 33])[y]  # As text, these sort in another order.
    return sf.AutoClassifier("fast").fit(X, y), X, y


def test_flipped_labels_head_the_suspects(flipped):
    model, X, y = flipped
    review = sf.review_training(model, X, y)
    suspects = review.lists["wrong_labels"].entries
    assert {x.row for x in suspects[:3]} == {5, 40, 77}
    for x in suspects[:3]:
        assert (x.label, x.predicted) == (str(y[x.row]), ("2", "10", "33")[x.row % 3])
        assert x.score == model.held_out_proba_[x.row].max()
    assert "hardest" not in review.lists
    assert [x["recall"] for x in review.tables["classes"]] == model.recall_.tolist()
    json.dumps(review.as_dict(), allow_nan=False)


def test_images_that_were_never_held_out_are_ranked_apart():
    digits = load_digits(n_class=3)
    X, y = digits.images, digits.target
    y[[5, 140, 277]] = (y[[5, 140, 277]] + 1) % 3
    model = sf.AutoClassifier("fast").fit(X, y)
    is_kept = model.held_out_rows_ < 30  # as in a large set
    model.held_out_rows_ = model.held_out_rows_[is_kept]
    model.held_out_scores_ = model.held_out_scores_[is_kept]
    review = sf.review_training(model, X, y)
    assert rows_of(review, "wrong_labels") == [5]
    scores = model.decision_function(X)
    leads = [x[label] - np.delete(x, label).max() for x, label in zip(scores, y, strict=True)]
    assert rows_of(review, "hardest") == (30 + np.argsort(leads[30:])[:51]).tolist()
    assert {140, 277} <= set(rows_of(review, "hardest"))


def test_two_classes_without_held_out_scores():
    digits = load_digits(n_class=2)
    X, y = digits.images, digits.target
    y[[6, 9]] ^= 1
    review = sf.review_training(sf.ShallowClassifier(small_net()).fit(X, y), X, y)
    assert set(rows_of(review, "hardest")[:2]) == {6, 9}


def test_other_images_than_those_of_training_are_refused(flipped):
    model, X, y = flipped
    order = np.random.default_rng(0).permutation(len(y))
    for other in (X[order], y[order]), (X[1:], y[1:]), (X, y + 1):
        with pytest.raises(ValueError, match="not the images and labels"):
            sf.review_training(model, *other)


def test_a_model_without_held_out_figures_can_be_reviewed():
    saved = Path(__file__).parents[1] / "saved_models/0.2.0"
    model, X = sf.load(saved / "auto.safetensors"), np.load(saved / "auto.npz")["X"]
    review = sf.review_training(model, X, np.resize(model.classes_, len(X)))
    assert review.as_dict()["summary"]["accuracy"] == model.estimated_accuracy_
    assert "wrong_labels" not in review.lists
    assert "guessing" not in str(review.notes)


def test_near_copies_are_found_across_classes():
    X, y = oracles.textures(60, (32, 32))
    X[10], X[13] = 0.8 * X[0], X[0]  # of class 1, and the original of class 0
    X[23] = 0.9 * X[2]  # both of class 2
    review = sf.review_training(small_pipeline().fit(X, y), X, y)
    assert (rows_of(review, "conflicts"), rows_of(review, "copies")) == ([0, 10, 13], [2, 23])
    assert len({x.group for x in review.lists["conflicts"].entries}) == 1


@pytest.mark.parametrize("model", [sf.AutoClassifier("fast"), sf.ShallowClassifier(small_net())])
def test_suggestions_find_the_classes_that_have_no_labels(model):
    X, y = load_digits().images, load_digits().target
    known = np.flatnonzero(y < 8)[:160]
    pool = np.setdiff1d(np.arange(700), known)
    review = sf.review_training(
        model.fit(X[known], y[known]), X[known], y[known], X_unlabeled=X[pool], n_suggestions=4
    )
    assert {8, 9} <= set(y[pool[rows_of(review, "label_next")]])


def test_no_picture_is_suggested_twice_or_if_it_has_a_label(tmp_path):
    X, y, paths = class_folders(tmp_path / "train")
    new = [write(tmp_path / f"{i}.png", x) for i, x in enumerate(oracles.textures(2, seed=5)[0])]
    (bad := tmp_path / "bad.png").write_bytes(b"")
    model = small_pipeline().fit(X, y)
    review = sf.review_training(model, X, y, X_unlabeled=[bad, *paths, *new, *new])
    assert sorted(x.path for x in review.lists["label_next"].entries) == list(map(str, new))
    assert rows_of(sf.review_training(model, X, y, X_unlabeled=[bad]), "label_next") == []


def test_an_evaluation_lists_each_mistake_with_its_own_file(tmp_path):
    X, y, paths = class_folders(tmp_path, 9)
    Path(paths[0]).write_bytes(b"")
    write(Path(paths[4]), 0 * X[4])
    model = sf.ImagePipeline(Picky()).fit(X, y)
    data = sf.review_evaluation(model, sf.evaluate_files(model, tmp_path)).as_dict()
    lists = {name: [x["path"] for x in own["entries"]] for name, own in data["lists"].items()}
    wrong = [paths[3], *paths[5:]]
    assert lists == {"misclassified": wrong, "unknown": [paths[4]], "errors": [paths[0]]}
    assert data["tables"]["confusions"] == [
        {"label": NAMES[2], "predicted": NAMES[0], "images": 3},
        {"label": NAMES[1], "predicted": NAMES[0], "images": 2},
    ]


def test_the_doubtful_are_the_lowest_scores(flipped):
    model, X = flipped[0], oracles.textures(40, seed=3)[0]
    scores = np.array([x.score if x.label else np.inf for x in sf.predict_files(model, X)])
    review = sf.review_predictions(model, X, reject_below=np.sort(scores)[12], max_entries=5)
    assert rows_of(review, "doubtful") == scores.argsort()[:5].tolist()
    assert review.as_dict()["lists"]["doubtful"]["n_images"] == review.summary["doubtful"] == 12


def test_unknown_images_are_listed_apart():
    X, y = oracles.textures(6)
    X[4] = 0
    review = sf.review_predictions(sf.ImagePipeline(Picky()).fit(X, y), X)
    assert (rows_of(review, "unknown"), rows_of(review, "doubtful")) == ([4], [0, 1, 2, 3, 5])


def test_only_the_worst_predictions_stay_in_memory(flipped):
    class Path(str):
        """Text to which a weak reference can be made."""

    alive, counts = weakref.WeakSet(), []

    def predictions():
        for row in range(1000):
            alive.add(path := Path(row))
            counts.append(len(alive))
            yield sf.Prediction(path, *[(2, 1 / (1 + row), None), (None, None, "bad")][row % 2])

    review = sf.review_predictions(flipped[0], np.zeros((1000, 2, 2)), predictions(), max_entries=3)
    assert max(counts) <= 8
    assert rows_of(review, "doubtful") == [998, 996, 994]
    assert review.lists["errors"].n_omitted == 497
