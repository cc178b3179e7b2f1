import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

import oracles
import shallowfast as sf
from image_files import class_folders, small_net
from shallowfast._base.vectors import flattened

X, y = oracles.textures(36)
GROUPS = np.arange(36) // 3


class OnRows(sf.ImagePipeline):
    """The checks pass only matrices, so this hands each row on as an image one pixel high."""

    def _images(self, X, reset=False):
        if not reset:
            check_is_fitted(self)
        return validate_data(self, X, reset=reset)[:, None, :, None]

    def fit(self, X, y=None, sample_weight=None):
        super().fit(self._images(X, reset=True), y, sample_weight=sample_weight)
        self._images(X, reset=True)
        return self

    def _collect(self, method, X):
        return super()._collect(method, X if isinstance(X, sf.Catalog) else self._images(X))

    def score(self, X, y):
        return super().score(self._images(X), y)

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = True, False
        return tags

    def __repr__(self):
        return "OnRows"  # A function's address in a test's name would differ between processes.


@parametrize_with_checks(
    [OnRows(make_pipeline(FunctionTransformer(flattened), LogisticRegression(tol=1e-12)))],
    expected_failed_checks=lambda _: {
        "check_supervised_y_2d": "data sets store labels as a column, so that is not warned of"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


class Spy(sf.ShallowClassifier):
    def fit(self, X, y, sample_weight=None, groups=None, X_unlabeled=None):
        super().fit(X, y, sample_weight)
        self.seen_ = groups, sample_weight, X_unlabeled
        return self


def test_groups_and_unlabelled_images_reach_the_estimator(tmp_path):
    _, labels, paths = class_folders(tmp_path, 6)
    lines = map(",".join, zip(paths, labels, ["a", "a", "", "b", "", "b"], strict=True))
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *lines]))
    model = sf.ImagePipeline(Spy(small_net()))
    model.fit(tmp_path / "list.csv", X_unlabeled=np.ones((2, 32, 32), "u1"))
    groups, _, unlabeled = model.estimator_.seen_
    assert (groups.tolist(), unlabeled.shape) == ([0, 0, 2, 3, 4, 3], (2, 16, 16))


@pytest.mark.parametrize("is_routing", [False, True])
def test_groups_and_weights_reach_the_inside_of_containers(is_routing):
    weights, piped = np.arange(1.0, 37), make_pipeline(FunctionTransformer(), Spy(small_net()))
    search = GridSearchCV(piped, {"spy__C": [1, 2]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=is_routing):
        direct, searched = (
            sf.ImagePipeline(x).fit(X, y, GROUPS, sample_weight=weights) for x in (piped, search)
        )
    for fitted in direct.estimator_, searched.estimator_.best_estimator_:
        assert_array_equal(fitted[-1].seen_[0], 3 * GROUPS)
        assert_array_equal(fitted[-1].seen_[1], weights)
    assert not hasattr(piped[-1], "_metadata_request")


def test_what_no_part_takes_is_not_dropped_in_silence():
    with pytest.raises(ValueError, match="weights"):
        sf.ImagePipeline(make_pipeline(sf.SRC())).fit(X, y, sample_weight=np.ones(36))
    search = GridSearchCV(sf.ShallowClassifier(small_net()), {"C": [1]}, cv=2)
    with pytest.warns(UserWarning, match="GroupKFold"):
        sf.ImagePipeline(search).fit(X, y, GROUPS)


def test_metadata_is_routed_to_the_pipeline():
    with config_context(enable_metadata_routing=True):
        model, folds = sf.ImagePipeline(Spy(small_net())), GroupKFold(2)
        found = cross_validate(
            model, X, y, cv=folds, params={"groups": GROUPS}, return_estimator=True
        )
        assert [len(set(x.estimator_.seen_[0])) for x in found["estimator"]] == [6, 6]
        assert make_pipeline(model).fit(X, y).score(X, y) == model.score(X, y)
    wrong = np.where(np.arange(36) < 9, (y + 1) % 3, y)
    assert model.score(X, wrong, sample_weight=np.arange(36) >= 9) == 1 > model.score(X, wrong)


def test_a_frozen_model_gets_the_images_that_it_was_fitted_on():
    fitted = sf.ShallowClassifier(small_net(grid=None)).fit(X, y)
    larger = np.stack([X.repeat(2, 1).repeat(2, 2)] * 3, axis=-1)
    model = sf.ImagePipeline(FrozenEstimator(fitted), n_jobs=1).fit(larger, y, GROUPS)
    assert (model.size_, model.color_) == ((16, 16), "gray")
    assert_allclose(model.decision_function(X), fitted.decision_function(X))


def test_a_calibrated_model_gives_the_features_of_its_fitted_networks():
    calibrated = CalibratedClassifierCV(sf.ShallowClassifier(small_net()), cv=2)
    model = sf.ImagePipeline(calibrated).fit(X, y)
    nets = [x.estimator.nets_[0] for x in model.estimator_.calibrated_classifiers_]
    expected = np.hstack([net.transform(X).toarray() for net in nets])
    assert_array_equal(model.transform(X).toarray(), expected)
    assert len(set(model.get_feature_names_out())) == expected.shape[1]


def test_features_come_as_a_data_frame(tmp_path):
    _, labels, paths = class_folders(tmp_path)
    model = make_pipeline(sf.ImagePipeline(sf.MMC(2))).set_output(transform="pandas")
    assert list(model.fit_transform(paths, labels).columns) == ["mmc0", "mmc1"]
    assert model.transform(paths[:3]).shape == (3, 2)
