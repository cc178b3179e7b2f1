import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import oracles
import shallowfast as sf
from image_files import class_folders, small_net, small_pipeline, write
from shallowfast.pipeline import _streaming
from shallowfast.pipeline._validation import estimate_accuracy, hold_out


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(_streaming, "_MOST_BATCH_ROWS", 7)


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
    write(tmp_path / "new/wide.png", np.pad(X[0], [(0, 0), (5, 5)]))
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


def test_hold_out_keeps_groups_together_and_every_class_in_training():
    labels = np.repeat([0, 1, 2], [50, 10, 5])
    groups = np.arange(65) // 5
    held = hold_out(labels, groups, 0.2)
    assert np.bincount(labels[held], minlength=3).tolist() == [10, 5, 0]
    assert not set(groups[held]) & set(groups[~held])


class SelfAware(sf.ShallowClassifier):
    def fit(self, X, y, groups=None, X_unlabeled=None):
        self.seen_ = groups.tolist(), X_unlabeled.shape
        vars(self).update(vars(sf.ShallowClassifier(self.net).fit(X, y)), estimated_accuracy_=0.625)
        return self


def test_groups_and_unlabelled_images_reach_a_model_with_its_own_estimate(tmp_path):
    _, y, paths = class_folders(tmp_path, 6)
    lines = map(",".join, zip(paths, y, ["a", "a", "", "b", "", "b"], strict=True))
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *lines]))
    model = sf.ImagePipeline(SelfAware(small_net()))
    data = model._read_training_set(tmp_path / "list.csv", None, None, np.ones((2, 32, 32), "u1"))
    assert model._fit_prepared(data).estimator_.seen_ == ([0, 0, 1, 2, 3, 2], (2, 16, 16))
    assert estimate_accuracy(model, data, 0.2).accuracy == 0.625
