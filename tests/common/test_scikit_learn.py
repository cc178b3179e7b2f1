import pickle

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import oracles
import shallowfast as sf
from model_fixtures import HASH_NETWORKS

# The checks pass short rows, which these settings read as signals.
SIGNALS = {
    "n_filters": (1,),
    "filter_size": ((1, 1),),
    "grid": 1,
    "remove_mean": None,
    "image_shape": (1, -1),
}
X, y = oracles.textures(60, (12, 12))


def inapplicable_checks(estimator):
    if not isinstance(estimator, sf.ShallowClassifier):
        return {}
    reason = "it asks for 7 digits, which a float32 solver that stops on a tolerance cannot give"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


def test_whole_weights_are_repeats(rng):
    features, repeats = rng.normal(size=(60, 90)), rng.integers(0, 4, 60)
    weighted = sf.ShallowClassifier(tol=1e-8).fit(features, y, repeats)
    repeated = sf.ShallowClassifier(tol=1e-8).fit(
        features.repeat(repeats, axis=0), y.repeat(repeats)
    )
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


# With patches of one value, all subspaces coincide.
@pytest.mark.filterwarnings("ignore:Stage 1 of DCCNet")
@parametrize_with_checks(
    [
        *(network(**SIGNALS) for network in HASH_NETWORKS),
        sf.ClusteredPLSNetClassifier(**SIGNALS, n_clusters=1),
        sf.WhitenedPCA(),
        sf.NearestNeighborClassifier(),
        sf.NearestNeighborClassifier(metric="chi2"),
        sf.ShallowClassifier(),
    ],
    expected_failed_checks=inapplicable_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pickle_and_clone():
    model = sf.ShallowClassifier(sf.DCTNet((3, 4), 3, 6, norm="l2")).fit(X, y)
    scores = model.decision_function(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), scores)
    assert_array_equal(clone(model).fit(X, y).decision_function(X), scores)


@pytest.mark.parametrize("as_list", [False, True])
def test_pipeline_and_grid_search(as_list):
    images = list(X) if as_list else X
    for model, name in [
        (make_pipeline(sf.PCANet(filter_size=3), LinearSVC()), "pcanet__n_filters"),
        (sf.ShallowClassifier(sf.PCANet(filter_size=3)), "net__n_filters"),
    ]:
        search = GridSearchCV(model, {name: [(1,), (4, 4)]}, cv=2).fit(images, y)
        assert search.best_params_ == {name: (4, 4)}
