import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import oracles
import shallowfast as sf
from image_files import Picky, class_folders, small_net, small_pipeline, write
from shallowfast.pipeline import _streaming, _training


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(_streaming, "_MAX_BATCH_ROWS", 7)


def test_files_give_what_arrays_give(tmp_path):
    X, y, paths = class_folders(tmp_path)
    bare, model = sf.ShallowClassifier(small_net()).fit(X, y), small_pipeline().fit(tmp_path)
    assert (model.size_, model.color_, model.white_) == ((16, 16), "gray", 255)
    for source in (tmp_path, paths, X, list(X), sf.load_images(tmp_path)):
        assert_allclose(model.decision_function(source), bare.decision_function(X), atol=1e-5)
    assert_array_equal(model.predict(paths[0]), y[:1])
    assert model.score(tmp_path) == bare.score(X, y)
    assert (model.transform(paths) != bare.nets_[0].transform(X)).nnz == 0
    assert not hasattr(model, "predict_proba")


def test_in_scikit_learn(tmp_path):
    X, y, paths = class_folders(tmp_path)
    expected = cross_val_score(small_pipeline().estimator, X, y, cv=2)
    assert_array_equal(cross_val_score(small_pipeline(), paths, y, cv=2), expected)
    with pytest.raises(NotFittedError):
        small_pipeline().predict(paths)
    assert sf.ImagePipeline(small_net()).fit_transform(paths).shape == (30, 3 * 4 * 16)


def test_later_images_are_brought_to_the_training_form(tmp_path):
    X, _, _ = class_folders(tmp_path / "train")
    net = sf.KMeansNet(8, 3, n_patches=500)  # which, unlike a sign hash, depends on the scale
    model = sf.ImagePipeline(net).fit(tmp_path / "train")
    write(tmp_path / "new/deep.png", X[0].astype(np.uint16) * 257)
    write(tmp_path / "new/rgb.png", np.dstack([X[0]] * 3))
    write(tmp_path / "new/same.png", X[0])
    assert_allclose(model.transform(tmp_path / "new"), model.transform(X[[0, 0, 0]]), atol=1e-4)
    on_floats = sf.ImagePipeline(net).fit(X / 255)
    assert_allclose(on_floats.transform(X), on_floats.transform(X / 255), atol=1e-3)


@pytest.mark.parametrize(
    ("estimator", "size"),
    [
        (sf.ShallowClassifier(small_net()), 24),
        (sf.ShallowClassifier(small_net(grid=None, block_size=8)), (16, 16)),
        (sf.SRC(), (16, 16)),
    ],
)
def test_mixed_sizes_are_made_one_only_where_they_must_be(tmp_path, estimator, size):
    class_folders(tmp_path, 12)
    write(tmp_path / "ash/wide.png", oracles.textures(1, (18, 24))[0][0])
    model = sf.ImagePipeline(estimator).fit(tmp_path)
    assert model.size_ == size
    assert model.score(tmp_path) > 0.9


def test_shrunken_photographs_may_be_followed_by_upright_ones():
    X, y = oracles.textures(4, (150, 300), classes=2)
    free, tied = (sf.ImagePipeline(small_net(grid=grid)).fit(X, y) for grid in (2, None))
    assert (free.size_, tied.size_) == (256, (128, 256))
    assert [model.transform(X.transpose(0, 2, 1)).shape[0] for model in (free, tied)] == [4, 4]


def test_labels_must_be_complete_and_plausible(tmp_path):
    X, _, paths = class_folders(tmp_path / "train", 6)
    class_folders(tmp_path / "test", 6)
    with pytest.raises(ValueError, match="parts of a data set"):
        small_pipeline().fit(tmp_path)
    with pytest.raises(ValueError, match="no labels"):
        small_pipeline().fit(paths)
    write(tmp_path / "train/stray.png", X[0])
    with pytest.raises(ValueError, match=r"no label, such as .*stray"):
        small_pipeline().fit(tmp_path / "train")


def test_rows_that_fail_leave_the_others_alone(tmp_path):
    X, _, paths = class_folders(tmp_path)
    model = small_pipeline(size=32).fit(tmp_path)
    expected = list(sf.predict_files(model, paths))
    write(tmp_path / "speck.png", X[0, :1, :1])  # readable, but too small for the grid
    bad = [str(tmp_path / "gone.png")] * 8 + [str(tmp_path / "speck.png")]
    rows = list(sf.predict_files(model, [*paths[:5], *bad, *paths[5:]]))
    assert [(x.path, x.label) for x in rows[5:14] if x.error] == [(path, None) for path in bad]
    assert rows[:5] + rows[14:] == expected
    with pytest.raises(sf.ImageFileError, match="speck"):
        model.predict([paths[0], bad[-1]])


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_are_margins_or_probabilities(classes):
    X, y = oracles.textures(30, classes=classes)
    svm = sf.ShallowClassifier(small_net()).fit(X, y)
    scores = svm.decision_function(X)
    margins = abs(scores) if classes == 2 else np.diff(np.sort(scores))[:, -1]
    _, labels, found, _ = zip(*sf.predict_files(svm, X), strict=True)
    assert_array_equal(labels, svm.predict(X))
    assert_allclose(found, margins, atol=1e-5)
    voters = make_pipeline(sf.MMC(3), KNeighborsClassifier(7)).fit(X, y)
    assert_allclose([x.score for x in sf.predict_files(voters, X)], voters.predict_proba(X).max(1))


@pytest.mark.parametrize(
    "joint", [sf.LowRankSRC(), make_pipeline(sf.MMC(8), sf.WeightedLowRankSRC())]
)
def test_joint_classifiers_get_the_whole_input(tmp_path, joint):
    X, _, _ = class_folders(tmp_path / "new", seed=1)
    model = sf.ImagePipeline(joint).fit(*oracles.textures(30))
    assert_array_equal(model.decision_function(tmp_path), model.estimator_.decision_function(X))
    with pytest.raises(ValueError, match="jointly"):
        next(sf.predict_files(model, X, scheduler=object()))


def test_memory_does_not_grow_with_the_images(tmp_path):
    X, y = oracles.textures(6, (160, 160))
    model, path = small_pipeline().fit(X, y), write(tmp_path / "a.bmp", Image.fromarray(X[0]))
    tracemalloc.start()
    count = sum(row.label == y[0] for row in sf.predict_files(model, [path] * 150))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 150
    assert peak < 150 * X[0].nbytes / 2


def test_refused_images_cost_one_more_call_and_other_errors_propagate(monkeypatch):
    X, y = oracles.textures(7)
    model = Picky().fit(X, y)
    X[[1, 5], 0, 0], X[[0, 2, 3, 4, 6], 0, 0] = 255, 0
    rows = list(sf.predict_files(model, X))
    assert [i for i, row in enumerate(rows) if row.error == "it glares"] == [1, 5]
    assert model.calls == [7, 5]

    def broken(self, X):
        raise ValueError("the model is broken")

    monkeypatch.setattr(Picky, "predict_proba", broken)
    with pytest.raises(ValueError, match=r"^the model is broken$"):
        next(sf.predict_files(model, X))


@pytest.mark.parametrize("wrap", [lambda x: x, make_pipeline, FrozenEstimator])
def test_unknown_images_have_no_label_and_need_no_second_pass(wrap):
    X, y = oracles.textures(6)
    inner = Picky().fit(X, y)
    X[:, 0, 0], X[2] = 1, 0
    model = sf.ImagePipeline.from_fitted(wrap(inner))
    rows = list(sf.predict_files(model, X))
    assert inner.calls == [6]
    assert [(x.label, x.status) for x in rows[1:4]] == [(0, "ok"), (None, "unknown"), (0, "ok")]
    assert_array_equal(model.is_unknown(X), inner.is_unknown(X))
    result = sf.evaluate_files(model, X, [0, 0, 0, 0, 1, 1])
    assert (result.accuracy, result.balanced_accuracy, result.n_unknown) == (3 / 6, 3 / 8, 1)
    assert [(x.n_images, x.n_unknown, x.precision) for x in result.classes] == [
        (4, 1, 3 / 5),
        (2, 0, None),
    ]
    assert result.beats_guessing is False


def test_a_tie_is_not_unknown_to_a_model_without_that_notion():
    X, y = oracles.textures(6, classes=2)
    model = sf.ImagePipeline(make_pipeline(sf.MMC(1), KNeighborsClassifier(6))).fit(X, y)
    assert {(x.status, x.score) for x in sf.predict_files(model, X)} == {("ok", 0.5)}
    assert not hasattr(model, "is_unknown")
    assert hasattr(sf.ImagePipeline(GridSearchCV(Picky(), {})), "is_unknown")


class Mine(sf.PCANet):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: small_pipeline().fit(X, y),
        lambda X, y: sf.ImagePipeline(sf.SRC()).fit(X, y),
        lambda X, y: sf.ImagePipeline(Mine((3, 4), 3), size=16).fit(X, y),
        lambda X, y: sf.ImagePipeline(make_pipeline(sf.MMC(2), KNeighborsClassifier())).fit(X, y),
        lambda X, y: sf.ImagePipeline.from_fitted(small_net().fit(X)),
    ],
)
def test_the_sides_of_a_wider_image_are_seen(make):
    X, y = oracles.textures(12)
    model, wide = make(X, y), np.zeros((2, 16, 48), np.uint8)
    wide[:, :, :14] = X[:2, :, :14]
    result = getattr(model, "decision_function", model.transform)(wide)
    assert not model.crop_
    assert abs(result[0] - result[1]).sum() > 0


def test_cropping_is_done_when_asked_for_and_a_subclass_keeps_its_sizes():
    X, y = oracles.textures(12)
    model = small_pipeline(size=16, crop=True).fit(X, y)
    assert (model.transform(np.pad(X, [(0, 0), (0, 0), (5, 5)])) != model.transform(X)).nnz == 0
    assert sf.ImagePipeline(Mine((3, 4), 3, grid=2)).fit([X[0], X[1, :9], X[2, :, :9]]).size_ == 16


def test_one_frame_is_one_image_and_bgr_concerns_only_arrays(tmp_path):
    X, y = oracles.textures(12, (16, 16, 3))
    rgb = small_pipeline().fit(X, y)
    bgr = small_pipeline(channel_order="bgr").fit(X[..., ::-1], y)
    expected, path = rgb.decision_function(X[:1]), write(tmp_path / "a.png", X[0])
    for model, frame in (rgb, X[0]), (bgr, X[0, :, :, ::-1]):
        for source in frame, [frame], Image.fromarray(X[0]), path, sf.load_images(path):
            assert_allclose(model.decision_function(source), expected, atol=1e-5, strict=True)
    assert bgr.validate(bgr.read(X[..., ::-1], y)).accuracy == rgb.validate(rgb.read(X, y)).accuracy
    with pytest.raises(ValueError, match="channels-first"):
        small_pipeline(size=(8, 8)).fit(X.transpose(0, 3, 1, 2), y)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_failed_fit_keeps_the_model_and_missing_labels_are_refused(tmp_path, gap):
    X, y, _ = class_folders(tmp_path)
    model = small_pipeline().fit(X, y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=r"no label|missing|NaN"):
        model.fit(X[:, :9], [gap, *y[1:]])
    with pytest.raises(ValueError, match=r"no label|missing|NaN"):
        model.score(X, [gap, *y[1:]])
    with pytest.raises(ValueError, match="C must"):
        model.set_params(estimator__C=-1).fit(X[:, :9], y)
    assert_array_equal(model.decision_function(X), before)


def test_skip_bad_names_the_files_and_keeps_the_rest_in_step(tmp_path):
    X, y, paths = class_folders(tmp_path)
    Path(paths[3]).write_text("damaged")
    weights, good = np.arange(1.0, 31), np.arange(30) != 3
    with pytest.warns(UserWarning, match=Path(paths[3]).name):
        model = small_pipeline(skip_bad=True).fit(tmp_path, sample_weight=weights)
    expected = sf.ShallowClassifier(small_net()).fit(X[good], np.array(y)[good], weights[good])
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-5)
    (tmp_path / "damson").mkdir()
    (tmp_path / "damson/a.png").touch()
    with pytest.warns(UserWarning, match="no readable image: damson"):
        assert len(model.read(tmp_path).failures) == 2


def test_an_estimator_may_ask_for_larger_images_within_a_budget(monkeypatch):
    X, y = oracles.textures(2, (40, 600), classes=2)
    monkeypatch.setattr(sf.PCANet, "_max_side", lambda self: 400)
    assert small_pipeline().read(X, y).preparation.size == 400
    for side, expected in (300, 300), (10, 256):
        monkeypatch.setattr(_training, "_MAX_TRAINING_BYTES", 2 * 3 * side**2)
        assert small_pipeline().read(X, y).preparation.size == expected
