import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.cross_decomposition import PLSRegression

import oracles
import shallowfast as sf
from shallowfast.features.hashing._clustering import _set_directions
from shallowfast.features.hashing._matching import match_centroids

X, y = oracles.textures(90, (12, 12))
SETTINGS = {"n_filters": (3, 4), "filter_size": 3, "block_size": 6, "n_patches": 2000}


@pytest.mark.parametrize(("classes", "clusters"), [(2, 1), (2, 6), (5, 4), (7, 3)])
def test_matching_is_exact_for_few_classes(rng, classes, clusters):
    centroids = rng.normal(size=(classes, clusters, 3))
    unused = [set(range(clusters)) for _ in range(classes)]
    for found in match_centroids(centroids):
        best = min(
            itertools.product(*unused), key=lambda x: pdist(centroids[range(classes), x]).sum()
        )
        assert_array_equal(found, best)
        unused = [own - {cluster} for own, cluster in zip(unused, best, strict=True)]
    assert not any(unused)


def test_matching_finds_planted_sets_among_many_classes(rng):
    kinds = np.array([rng.permutation(6) for _ in range(40)])
    sets = match_centroids(rng.normal(size=(6, 9))[kinds] + 0.3 * rng.normal(size=(40, 6, 9)))
    found = kinds[range(40), sets]
    assert (found == found[:, :1]).all()


def test_a_set_gives_the_pls_of_its_patches_though_a_cluster_is_empty(rng):
    patches = [rng.normal(size=6) + rng.normal(size=(n, 6)) for n in (40, 0, 25, 30)]
    targets = np.eye(4).repeat([40, 0, 25, 30], axis=0)
    expected = (
        PLSRegression(3, scale=False, tol=1e-20).fit(np.vstack(patches), targets).x_rotations_.T
    )
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    oracles.assert_same_up_to_sign(_set_directions(patches, 3).vectors, expected)


def test_one_cluster_is_plsnet():
    model = sf.ClusteredPLSNetClassifier(**SETTINGS, n_clusters=1).fit(X, y)
    plain = sf.ShallowClassifier(sf.PLSNet((3, 4), 3, 6)).fit(X, y)
    assert_allclose(model.decision_function(X), plain.decision_function(X))


def test_members_of_two_stages_and_two_sizes():
    model = sf.ClusteredPLSNetClassifier(
        **SETTINGS, n_clusters=(3, 2), combined_with=[{"filter_size": 4}]
    )
    model.fit(X[:60], y[:60])
    assert [[net.filters_[0].shape[-1] for net in x.nets_] for x in model.members_] == [[3, 4]] * 6
    distinct = [{x.nets_[0].filters_[stage].tobytes() for x in model.members_} for stage in (0, 1)]
    assert list(map(len, distinct)) == [3, 6]
    assert model.score(X[60:], y[60:]) > 0.8


@pytest.mark.parametrize("classes", [2, 3])
def test_majority_vote(rng, classes):
    labels = np.array(["a", "b", "c"])[rng.integers(classes, size=60)]
    model = sf.ClusteredPLSNetClassifier(**SETTINGS, voting="majority").fit(X[:60], labels)
    votes = np.sum([x.predict(X[60:])[:, None] == model.classes_ for x in model.members_], axis=0)
    assert votes.max(axis=1).min() < 5
    chosen = model.predict(X[60:])[:, None] == model.classes_
    assert_array_equal(votes[chosen], votes.max(axis=1))


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({}, np.zeros_like(X), "only 1 distinct"),
        ({"n_clusters": (2, 2, 2)}, X, "each of the 2 stage"),
        ({"n_clusters": 0}, X, "n_clusters"),
        ({"voting": "soft"}, X, "voting"),
        ({"combined_with": [5]}, X, "list of dicts"),
    ],
)
def test_bad_input(options, images, message):
    with pytest.raises(ValueError, match=message):
        sf.ClusteredPLSNetClassifier(**SETTINGS, **options).fit(images, y)
