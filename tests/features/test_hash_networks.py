import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft
from sklearn.exceptions import NotFittedError

import oracles
import shallowfast as sf
from oracles import assert_same_up_to_sign
from shallowfast._support import memory as _memory

UNSUPERVISED = [sf.PCANet, sf.RandNet, sf.DCTNet]
X, _ = oracles.textures(12, (20, 23, 3))


@pytest.mark.parametrize(
    ("remove_mean", "axes"), [("channel", (4, 5)), ("patch", (3, 4, 5)), (None, None)]
)
def test_pcanet_filters_are_the_principal_directions(isa, remove_mean, axes):
    sizes = ((3, 4), (5, 2), (3, 3))
    net = sf.PCANet((5, 3, 4), sizes, remove_mean=remove_mean).fit(X)
    maps = oracles.planes(X)
    for size, filters in zip(sizes, net.filters_, strict=True):
        assert filters.dtype == np.float32
        patches = oracles.patches(maps, size)
        patches = patches - (patches.mean(axis=axes, keepdims=True) if axes else 0)
        directions = np.linalg.svd(patches.reshape(-1, filters[0].size), full_matrices=False)[2]
        assert_same_up_to_sign(filters, directions[: len(filters)])
        maps = oracles.correlate(maps, filters).reshape(-1, 1, 20, 23)


@pytest.mark.parametrize("network", UNSUPERVISED)
@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize("n_filters", [(9,), (4, 8), (2, 3, 5)])
def test_features_follow_from_the_filters(isa, network, separable, n_filters):
    net = network(n_filters, 4, (6, 8), separable=separable).fit(X)
    codes = net.encode(X)
    assert oracles.differing_bits(codes, oracles.hash_codes(X, net.filters_), n_filters[-1]) < 1e-3
    assert_array_equal(net.transform(X).toarray(), oracles.histograms(codes, n_filters[-1], (6, 8)))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e15, 0), (1, 60000)])
def test_few_bits_differ_from_float64(isa, scale, offset):
    images = (X * float(scale) + offset).astype(np.float32)
    net = sf.PCANet().fit(X)
    # float32 filters only nearly sum to zero, which the kernels put right.
    exact = [f - f.mean(axis=(2, 3), keepdims=True, dtype=float) for f in net.filters_]
    assert oracles.differing_bits(net.encode(images), oracles.hash_codes(images, exact), 8) < 1e-4


def test_dct_filters_and_their_order():
    filters = sf.DCTNet((8,), 5).fit(X[..., 0]).filters_[0][:, 0]
    spectra = fft.dctn(filters, axes=(1, 2), norm="ortho")
    order = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2)]
    assert_allclose(
        [spectrum[at] for spectrum, at in zip(spectra, order, strict=True)], 1, rtol=1e-6
    )
    colour = sf.DCTNet((74, 2), 5, remove_mean="patch").fit(X).filters_[0].reshape(74, -1)
    assert_allclose(colour @ colour.T, np.eye(74), atol=1e-6)


@pytest.mark.parametrize(("remove_mean", "axes"), [("channel", (2, 3)), ("patch", (1, 2, 3))])
def test_separable_filters_are_rank_one_and_sum_to_zero(remove_mean, axes):
    dense, separable = (
        sf.PCANet((8,), 5, remove_mean=remove_mean, separable=flag).fit(X).filters_[0]
        for flag in (False, True)
    )
    assert_allclose(separable.sum(axis=axes), 0, atol=1e-6)
    for axis in (1, 2, 3):
        unfolded = np.moveaxis(separable, axis, 1).reshape(8, separable.shape[axis], -1)
        assert_allclose(np.linalg.svd(unfolded, compute_uv=False)[:, 1], 0, atol=1e-6)
    second = sf.ops.patch_moments(X, 5).second
    bases = (np.linalg.qr(filters.reshape(8, -1).T)[0] for filters in (dense, separable))
    best, kept = (np.trace(basis.T @ second @ basis) for basis in bases)
    assert kept > 0.85 * best


def test_random_filters_follow_the_seed():
    a, b, c = (sf.RandNet(random_state=seed).fit(X).filters_[1] for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.allclose(a, c)
    assert_allclose(a.sum(axis=(1, 2, 3)), 0, atol=1e-6)


def test_signs_do_not_depend_on_the_order_of_the_images():
    for a, b in zip(sf.PCANet().fit(X).filters_, sf.PCANet().fit(X[::-1]).filters_, strict=True):
        assert_allclose(a, b, atol=1e-5)


def test_unlabelled_images_count_like_the_others():
    assert_allclose(
        sf.PCANet().fit(X[:3], X_unlabeled=X[3:]).filters_[1],
        sf.PCANet().fit(X).filters_[1],
        atol=1e-6,
    )


@pytest.mark.parametrize("options", [{}, {"grid": (2, 3)}, {"block_size": 5, "pyramid": (2, 1)}])
def test_images_of_different_sizes(options):
    images = [X[i, : 12 + i % 3, : 20 - i % 2] for i in range(12)]
    net = sf.PCANet((3, 4), 3, **options).fit(images)
    one_by_one = np.vstack([net.transform([image]).toarray() for image in images])
    assert_array_equal(net.transform(images).toarray(), one_by_one)
    assert net.transform(X).shape[1] == one_by_one.shape[1]
    with pytest.raises(ValueError, match="one size"):
        net.encode(images)


def test_flattened_images_and_signals():
    expected = sf.PCANet().fit_transform(X)
    flat = sf.PCANet(image_shape=(20, 23, 3)).fit_transform(X.reshape(12, -1))
    assert (flat != expected).nnz == 0
    signals = sf.PCANet((4, 4), ((1, 9), (1, 9)), (1, 46), image_shape=(1, -1))
    assert signals.fit_transform(X.reshape(12, -1)).shape == (12, 4 * 59 * 16)


def test_memory_mapped_images(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert (sf.PCANet().fit_transform(mapped) != sf.PCANet().fit_transform(X)).nnz == 0


@pytest.mark.parametrize("separable", [False, True])
def test_constant_images_give_finite_features(separable):
    with pytest.warns(UserWarning, match="rank of its patches allows 0"):
        net = sf.PCANet((4,), norm="hellinger", separable=separable).fit(np.full((3, 12, 12), 7.7))
    assert not net.filters_[0].any()
    assert np.isfinite(net.transform(np.full((1, 12, 12), 7.7)).data).all()


def with_nan():
    images = X.astype(float)
    images[-1, 3, 4, 1] = np.nan
    return images


@pytest.mark.parametrize("network", UNSUPERVISED)
@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({}, with_nan(), "NaN"),
        ({}, X[:0], "no images"),
        ({}, [], "no images"),
        ({}, X.reshape(12, -1), "image_shape"),
        ({}, X.transpose(0, 3, 1, 2), r"channels-first.*transpose\(0, 2, 3, 1\)"),
        ({}, X[..., :1].transpose(0, 3, 1, 2), "channels-first"),
        ({}, X.astype(complex), "real numbers"),
        ({}, [X[0], X[1, ..., 0]], "one colour mode"),
        ({"block_size": 21}, X, "smaller than a block of 21×21"),
        ({"block_size": 4}, [X[0], X[1, 1:]], "differ in size"),
        ({"filter_size": 3, "n_filters": (8, 9)}, X, "9 filters.*only 8 dimensions"),
        ({"n_filters": (8, 17)}, X, "at most 16 bits"),
        ({"n_filters": (8, 0)}, X, "n_filters"),
        ({"n_filters": ()}, X, "n_filters"),
        ({"filter_size": (1, 9)}, X, r"filter_size=\(\(1, 9\), \(1, 9\)\)"),
        ({"filter_size": (3, 5, 7)}, X, "each of the 2 stage"),
        ({"filter_size": 1001}, X, "4096 values"),
        ({"image_shape": (7, 7)}, X.reshape(12, -1), "does not fit image_shape"),
        ({"remove_mean": True}, X, "remove_mean"),
    ],
)
def test_bad_input_at_fit(network, options, images, message):
    with pytest.raises(ValueError, match=message):
        network(**options).fit(images)


@pytest.mark.parametrize("options", [{}, {"block_size": 8}])
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (with_nan(), "NaN"),
        (X[:, 1:], "19×23 pixels.*20×23"),
        (X[..., 0], "1 channel"),
        (X[0, :, :, 0], r"X\[None\]"),
    ],
)
def test_bad_input_at_transform(options, images, message):
    with pytest.raises(ValueError, match=message):
        sf.PCANet(**options).fit(X).transform(images)


def test_a_failed_first_fit_leaves_no_model():
    with pytest.raises(ValueError, match="smaller than a filter"):
        (net := sf.PCANet(filter_size=21)).fit(X)
    with pytest.raises(NotFittedError):
        net.transform(X)


def test_a_transform_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(_memory, "available_memory", lambda: 10**10)
    net = sf.PCANet(block_size=4).fit(X)
    with pytest.raises(
        MemoryError, match=r"sparse feature matrix would take [\d,.]+ GB.*ShallowClassifier"
    ):
        net.transform(np.broadcast_to(X[0], (10**6, *X.shape[1:])))
