"""Each learner against an independent computation on explicit patch matrices."""

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage
from sklearn.cross_decomposition import CCA, PLSRegression
from sklearn.decomposition import PCA

import oracles
import shallowfast as sf
from oracles import assert_same_up_to_sign
from shallowfast.features.hashing._learners import elm_directions
from shallowfast.features.hashing._subspaces import dcc_directions

X, y = oracles.textures(26, (11, 13, 2), classes=4)
X = X + (3 * y[:, None, None, None] * np.random.default_rng(1).normal(size=(4, 11, 13, 2))[y])
SUPERVISED = [sf.PLSNet, sf.LDANet, sf.OSNet, sf.DCCNet]
NETWORKS = [*SUPERVISED, sf.DFSNet, sf.CCANet, sf.CFRELM]


def stage_patches(images, filters, size, remove_mean=False):
    """Yield each stage's input as (images, maps, positions, patch), with its filters."""
    maps = oracles.planes(images)[:, None]
    for stage in filters:
        patches = oracles.patches(maps.reshape(-1, *maps.shape[2:]), (size, size))
        patches = patches - remove_mean * patches.mean(axis=(4, 5), keepdims=True)
        yield patches.reshape(*maps.shape[:2], -1, stage[0].size), stage
        maps = oracles.correlate(maps[:, 0], stage)[:, :, None]


def rows(patches):
    return patches.reshape(-1, patches.shape[-1])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def projection_sum(patches, dimensions):
    bases = [
        linalg.svd(rows(patches[y == c]), full_matrices=False)[2][:dimensions] for c in range(4)
    ]
    values, vectors = linalg.eigh(sum(basis.T @ basis for basis in bases))
    return values[::-1], vectors.T[::-1]


@pytest.mark.parametrize("labels", [y, y % 2])
def test_plsnet(isa, labels):
    net = sf.PLSNet((3, 4), 3).fit(X, labels)
    assert net.filters_[1].shape == (12, 1, 3, 3)
    for patches, filters in stage_patches(X, net.filters_, 3):
        targets = np.eye(labels.max() + 1)[labels].repeat(patches.shape[2], axis=0)
        for own, bank in zip(
            patches.swapaxes(0, 1), np.split(filters, patches.shape[1]), strict=True
        ):
            pls = PLSRegression(len(bank), scale=False, tol=1e-20, max_iter=10**4).fit(
                rows(own), targets
            )
            assert_same_up_to_sign(bank, unit(pls.x_rotations_.T), 1e-3)
    stages = [net.filters_[0], net.filters_[1].reshape(3, 4, 1, 3, 3)]
    assert oracles.differing_bits(net.encode(X), oracles.hash_codes(X, stages), 4) < 1e-4


def test_ldanet():
    net = sf.LDANet((6, 5), 3).fit(X, y)
    for patches, filters in stage_patches(X, net.filters_, 3, remove_mean=True):
        means = np.array([patches[y == c].mean(axis=0) for c in range(4)])[y]
        within, between = rows(patches - means), rows(means - patches.mean(axis=0))
        values, vectors = linalg.eig(
            linalg.pinv(within.T @ within, rtol=1e-10) @ between.T @ between
        )
        assert_same_up_to_sign(
            filters, vectors.T[np.argsort(-values.real)[: len(filters)]].real, 1e-3
        )


def test_osnet():
    net = sf.OSNet((4, 3), 3).fit(X, y)
    for patches, filters in stage_patches(X, net.filters_, 3, remove_mean=True):
        values, vectors = projection_sum(patches, len(filters))
        assert_same_up_to_sign(
            filters, vectors[: len(filters)] / np.sqrt(values[: len(filters), None]), 1e-3
        )


def test_dfsnet():
    unlabeled = oracles.textures(9, (14, 9, 2), seed=5)[0]
    net = sf.DFSNet((5, 10), 4, 6).fit(X, y, X_unlabeled=unlabeled)
    pca, gds = net.flows_
    for patches, filters in stage_patches(unlabeled, pca.filters_, 4):
        assert_same_up_to_sign(
            filters, PCA(len(filters), svd_solver="full").fit(rows(patches)).components_, 1e-3
        )
    for patches, filters in stage_patches(X, gds.filters_, 4):
        vectors = projection_sum(patches, len(filters) + 2)[1]
        assert_same_up_to_sign(filters, vectors[2 : 2 + len(filters)], 5e-3)
    codes = net.encode(X)
    assert codes.dtype == np.uint16
    assert_array_equal(
        codes, np.hstack([sf.ops.hash_codes(X, flow.filters_) for flow in net.flows_])
    )
    assert_array_equal(net.transform(X).toarray(), oracles.histograms(codes, 10, (6, 6)))


def test_dfsnet_without_labels_is_its_pca_flow():
    alone, both = (
        sf.DFSNet((2, 3, 4), 3).fit_transform(X),
        sf.DFSNet((2, 3, 4), 3).fit_transform(X, y),
    )
    assert both.shape[1] == 2 * alone.shape[1]
    assert (both[:, : alone.shape[1]] != alone).nnz == 0


def test_dfsnet_skips_fewer_directions_where_the_rank_leaves_no_room():
    filters = sf.DFSNet((8,), 3).fit(X[..., 0], y).flows_[1].filters_[0]
    patches = next(stage_patches(X[..., 0], [filters], 3))[0]
    stacked = filters.reshape(8, -1)
    bases = [linalg.svd(rows(patches[y == c]), full_matrices=False)[2][:8] for c in range(4)]
    assert_allclose(
        ((np.vstack(bases) @ stacked.T) ** 2).sum(axis=0),
        projection_sum(patches, 8)[0][1:],
        atol=1e-5,
    )
    assert np.abs(stacked.sum(axis=1)).max() < 0.1  # the mean is what the classes share most
    assert_allclose(np.linalg.norm(filters.reshape(8, -1), axis=1), 1, rtol=1e-6)


def test_the_classifier_passes_unlabelled_images_on():
    model = sf.ShallowClassifier(sf.DFSNet((2, 3), 3)).fit(X[:12], y[:12], X_unlabeled=X[12:])
    assert_array_equal(
        model.nets_[0].flows_[0].filters_[1], sf.DFSNet((2, 3), 3).fit(X[12:]).flows_[0].filters_[1]
    )


def test_ccanet_with_given_views(rng):
    second = ndimage.gaussian_filter(X[..., 0], 0.8, axes=(1, 2)) + 8 * rng.normal(size=X.shape[:3])
    net = sf.CCANet((3, 2), 3, views=(2, 1), ridge=0, remove_mean=None).fit((X, second))
    stages = (
        stage_patches(view, flow.filters_, 3)
        for view, flow in zip((X, second), net.flows_, strict=True)
    )
    for (a, first_filters), (b, second_filters) in zip(*stages, strict=True):
        cca = CCA(len(first_filters), scale=False, tol=1e-16, max_iter=10**4).fit(rows(a), rows(b))
        assert_same_up_to_sign(first_filters, unit(cca.x_rotations_.T), 2e-3)
        assert_same_up_to_sign(second_filters, unit(cca.y_rotations_.T), 2e-3)
    stacked = np.concatenate([X, second[..., None]], axis=3)
    assert_array_equal(net.encode(stacked), net.encode((X, second)))
    assert sf.ShallowClassifier(net).fit((X, second), y).score((X, second), y) == 1
    with pytest.raises(ValueError, match="26 and 25 images"):
        net.fit((X, second[1:]))
    with pytest.raises(ValueError, match="add up to"):
        net.fit(X)


def test_ccanet_with_wavelet_views():
    views = []
    for name in ("coif1", "db2"):
        taps = pywt.Wavelet(name).dec_lo
        views.append(
            ndimage.correlate(
                X, np.outer(taps, taps)[None, ..., None], mode="constant", origin=(0, -1, -1, 0)
            )
        )
    given = sf.CCANet((3, 4), 3, views=(2, 2)).fit(tuple(views)).encode(tuple(views))
    assert oracles.differing_bits(sf.CCANet((3, 4), 3).fit(X).encode(X), given, 4) < 1e-3


def test_dcc_follows_the_papers_iteration(rng):
    labels = np.arange(9) % 3
    centres = rng.normal(size=(3, 7, 2))
    bases = [linalg.orth(centres[c] + 0.4 * rng.normal(size=(7, 2))) for c in labels]
    transform = np.eye(7)
    for _ in range(5):
        normal = [p @ linalg.inv(linalg.qr(transform.T @ p, mode="economic")[1]) for p in bases]
        scatters = {True: [], False: []}
        for i, j in zip(*np.triu_indices(9, 1), strict=True):
            left, _, right = linalg.svd(normal[i].T @ transform @ transform.T @ normal[j])
            difference = normal[i] @ left - normal[j] @ right.T
            scatters[bool(labels[i] == labels[j])].append(difference @ difference.T)
        within, between = (np.mean(scatters[same], axis=0) for same in (True, False))
        ridge = 0.1 * np.trace(within + between) / 7 * np.eye(7)
        transform = unit(linalg.eigh(between, within + ridge)[1].T[::-1][:4]).T
    found = dcc_directions(np.swapaxes(bases, 1, 2), labels, 4, 0.1, rng)
    assert_same_up_to_sign(found.vectors[:4], transform.T)


def test_elm_filters_are_a_ridge_regression(rng):
    patches = 50 * rng.normal(size=(300, 6)) @ rng.normal(size=(6, 6))
    found = elm_directions(patches, 4, 0.1, np.random.default_rng(3))
    draws = np.random.default_rng(3)
    inputs, biases = np.linalg.qr(draws.normal(size=(6, 4)))[0], unit(draws.normal(size=(1, 4)))
    hidden = np.tanh(patches / np.sqrt(np.mean(patches**2)) @ inputs + biases)
    weights = linalg.lstsq(
        np.vstack([hidden, np.sqrt(10) * np.eye(4)]), np.vstack([patches, np.zeros((4, 6))])
    )[0]
    assert_allclose(found.vectors, unit(weights), atol=1e-9)


@pytest.mark.parametrize(("bits", "size"), [(5, 1), (5, 2), (9, 3), (3, 20)])
def test_cfrelm_pools_before_the_hash(bits, size):
    net = sf.CFRELM((3, bits), 4, pool_size=size).fit(X)
    padded = np.pad(
        oracles.responses(X, net.filters_), [(0, 0), (0, 0), (0, size - 1), (0, size - 1)]
    )
    pooled = oracles.patches(padded, (size, size)).max(axis=(4, 5)).reshape(*X.shape[:3], 3, bits)
    expected = np.moveaxis((pooled > 0) @ 2 ** np.arange(bits)[::-1], 3, 1)
    assert oracles.differing_bits(net.encode(X), expected, bits) < 1e-4


def test_sampled_patches_are_those_of_the_maps():
    net = sf.PCANet((3, 2), ((2, 4), (3, 3)), remove_mean=None).fit(X)
    first = net._first_stage(net.model_.read(X), None)
    sample = first.followed_by(net.filters_[0][None]).sample(20, rows=np.array([4]))
    maps = oracles.responses(X[4:5], net.filters_[:1])
    everywhere = oracles.patches(maps, (3, 3)).reshape(-1, 1, 27)
    assert np.abs(everywhere - np.hstack(sample)).max(axis=2).min(axis=0).max() < 1e-3


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("options", [{}, {"separable": True}, {"pyramid": (2, 1), "norm": "l2"}])
def test_every_network_classifies(network, options):
    images, labels = oracles.textures(90, (20, 20), shift=1)
    model = sf.ShallowClassifier(network((4, 6), 5, grid=1, **options)).fit(
        images[:60], labels[:60]
    )
    assert model.score(images[60:], labels[60:]) > 0.8


@pytest.mark.parametrize("network", SUPERVISED)
def test_labels_are_required(network):
    with pytest.raises(ValueError, match=f"{network.__name__} requires y"):
        network().fit(X)
    with pytest.raises(ValueError, match="only one class"):
        network().fit(X, y * 0)


def all_filters(net):
    return [stage for flow in getattr(net, "flows_", [net]) for stage in flow.filters_]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("labels", [[0, 1, 0, 1, 0], [0, 0, 0, 0, 1], [0, 1, 2, 3, 3]])
def test_two_classes_and_classes_of_one_image(network, labels):
    for stage in all_filters(network((4, 6), 5).fit(X[:5], labels)):
        assert np.isfinite(stage).all()
        assert stage.any(axis=(1, 2, 3)).all()


def test_one_image_in_every_class():
    with pytest.raises(ValueError, match="each has one"):
        sf.LDANet().fit(X[:4], range(4))
    assert sf.DCCNet().fit(X[:4], range(4)).filters_[1].any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("network", NETWORKS)
def test_no_filter_comes_from_a_null_space(network, rng):
    stripes = np.repeat(rng.normal(size=(12, 1, 30)), 12, axis=1)  # their patches span 5 dimensions
    options = {"views": (1, 1)} if network is sf.CCANet else {}
    images = np.stack([stripes, stripes**3], axis=3) if options else stripes
    with pytest.warns(UserWarning, match="asks for 8 filters, but the rank"):
        net = network((8,), 5, **options).fit(images, np.arange(12) % 3)
    for stage in all_filters(net):
        assert_allclose(stage - stage[:, :, :1], 0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Stage")
@pytest.mark.parametrize("network", [network for network in NETWORKS if network is not sf.DCCNet])
@pytest.mark.parametrize("value", [0, 7.7])
def test_constant_images(network, value):
    net = network((3, 3), 3).fit(np.full((6, 10, 10), value), np.arange(6) % 2)
    assert all(np.isfinite(stage).all() for stage in all_filters(net))
