import os
import pickle
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import shallowfast as sf
from model_fixtures import HASH, HASH_NETWORKS, POOLED, RECIPES, example, outputs
from oracles import textures
from shallowfast._data import dask_arrays as _dask
from shallowfast._data import images as _images
from shallowfast._linalg.rows import dense

X, y = textures(40, (12, 12))
CHUNKS = ((7, 13, 1, 19), -1, -1)


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def lazy(array=X, rows=CHUNKS[0]):
    return da.from_array(array, (rows, *array.shape[1:]))


def watched(reads):
    """Return X in blocks of 10, each of which notes when it is read."""

    def read(block, block_id):
        reads.append(block_id[0])
        return block

    return lazy(rows=10).map_blocks(read, meta=X[:0], name=f"watched-{id(reads)}")


def filters_of(net):
    return np.concatenate([x.ravel() for f in getattr(net, "flows_", [net]) for x in f.filters_])


NETWORKS = [
    *(net(**HASH) for net in HASH_NETWORKS),
    sf.CFRELM(**HASH, n_patches=500),
    sf.KMeansNet((4, 4), **POOLED, n_components=3),
    sf.CosineCKN(4, **POOLED),
    sf.CDSAE(4, **POOLED, lcn_window=3, tol=0.1),
]


@pytest.mark.parametrize("net", NETWORKS, ids=lambda net: type(net).__name__)
def test_networks_learn_what_they_learn_in_one_process(net):
    expected = filters_of(clone(net).fit(X, y, X_unlabeled=X[::3]))
    got = filters_of(clone(net).fit(lazy(), da.from_array(y), X_unlabeled=lazy(X[::3], 5)))
    assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        sf.ShallowClassifier([sf.PLSNet(**HASH), sf.CosineCKN(4, **POOLED)], flip=True),
        sf.ShallowClassifier(sf.PCANet((2,), 3, grid=1, verbose=True)),
        sf.ShallowClassifier(sf.WhitenedPCA(5, sf.PCANet(**HASH), max_samples=20), flip=True),
        sf.ClusteredPLSNetClassifier(**HASH, n_clusters=2, n_patches=300),
        sf.NearestNeighborClassifier(sf.PCANet(**HASH), "chi2"),
        make_pipeline(sf.PCANet(**HASH), sf.CRC()),
        make_pipeline(sf.PCANet(**HASH), sf.WhitenedPCA(5, max_samples=20), sf.ShallowClassifier()),
        make_pipeline(sf.MMC(4), sf.SRC()),
        sf.ImagePipeline(sf.ShallowClassifier(sf.PCANet(**HASH))),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers_learn_what_they_learn_in_one_process(model):
    expected = clone(model).fit(X, y).decision_function(X)
    assert_allclose(clone(model).fit(lazy(), y).decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("net", [sf.PCANet((2,), 3, grid=1), None, StandardScaler()])
def test_training_past_the_cache_reads_the_array_a_few_times_only(net):
    reads, weights = [], np.arange(40) % 5
    images, local = watched(reads), X
    if not isinstance(net, sf.PCANet):
        images, local = images[:, 0, :4], X[:, 0, :4]
    model = sf.ShallowClassifier(net, C=1, cache_size=1e-7)
    expected = clone(model).fit(local, y, weights).coef_
    assert_allclose(model.fit(images, y, weights).coef_, expected, atol=1e-6)
    assert reads.count(0) <= 5


JOINT = ["low-rank-src", "weighted-low-rank-src"]
EAGER = ["fuzzy-sparse-neighbors", "linear-svc", "image-pipeline", *JOINT]


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in EAGER])
def test_results_are_lazy_and_the_same(name):
    model, images = example(name)
    expected = outputs(model, images)
    for method, result in outputs(model, lazy(images, (4, 2))).items():
        wanted = expected[method]
        assert (result.chunks[0], result.shape) == ((4, 2), wanted.shape)
        got = dense(result.compute())
        assert result.dtype == got.dtype == wanted.dtype
        if got.dtype.kind == "f":
            assert_allclose(got, wanted, atol=1e-5)
        else:
            assert_array_equal(got, wanted)


def test_nothing_is_read_until_it_is_asked_for():
    reads, net = [], sf.PCANet(**HASH).fit(X)
    codes, features = net.encode(watched(reads)), net.transform(watched(reads))
    expected = net.encode(X[10:20])
    net.fit(255 - X[:3].transpose(0, 2, 1))
    assert reads == []
    assert_array_equal(codes[10:20].compute(), expected)
    assert sparse.issparse(features.blocks[3].compute())
    assert reads == [1, 3]


def test_a_subclass_that_builds_on_a_method_is_applied_once():
    class Shifted(sf.CRC):
        def predict(self, X):
            return super().predict(X) + 10

    assert_array_equal(Shifted().fit(X, y).predict(lazy()).compute(), y + 10)


def test_a_stage_reads_each_block_once_and_fetches_none(monkeypatch):
    monkeypatch.setattr(_dask, "fetch", None)
    reads = []
    sf.PLSNet(**HASH).fit(watched(reads), np.arange(40) % 8)
    assert sorted(reads) == [0, 0, 0, 1, 1, 2, 2, 3, 3]  # The first also shows the black level.
    reads.clear()
    sf.CFRELM((2,), 3, n_patches=3).fit(watched(reads))
    assert 2 <= len(reads) <= 4


def test_images_are_fetched_a_bounded_run_at_a_time(monkeypatch):
    sizes, fetch = [], _dask.fetch
    monkeypatch.setattr(_images, "_FETCHED_BYTES", 7 * X[0].nbytes)
    monkeypatch.setattr(_dask, "fetch", lambda x, rows: sizes.append(len(rows)) or fetch(x, rows))
    images = _images.check_images(lazy())
    assert_array_equal(np.vstack([x for _, x in images.batches(3 * 144)])[..., 0], X)
    assert max(sizes) == 6


@pytest.mark.parametrize(
    ("images", "shape"),
    [
        (da.from_array(X, (9, 5, 7)), None),
        (lazy(rows=(0, 25, 0, 15)), None),
        (lazy(X.astype(">f4")), None),
        (lazy(X.astype(np.float16)), None),
        (lazy(X.reshape(40, -1)), (12, -1)),
    ],
)
def test_any_chunks_and_dtypes(images, shape):
    net = sf.PCANet(**HASH, image_shape=shape).fit(images)
    assert_allclose(filters_of(net), filters_of(sf.PCANet(**HASH).fit(X)), atol=1e-5)
    assert_array_equal(net.encode(images).compute(), net.encode(X))


@pytest.mark.parametrize("name", JOINT)
def test_joint_classifiers_take_the_whole_input(name):
    model, vectors = example(name)
    scores = model.decision_function(lazy(vectors, 2))
    assert isinstance(scores, np.ndarray)
    assert_array_equal(scores, model.decision_function(vectors))


def test_what_cannot_be_split_or_held_is_refused_by_size():
    huge, labels = da.ones((4000, 2**26), chunks=(1, -1)), np.arange(4000) % 2
    for call in (
        lambda: sf.SRC().fit(huge, labels),
        lambda: sf.LPP().fit(huge),
        lambda: example("low-rank-src")[0].predict(huge),
        lambda: sf.ShallowClassifier(StandardScaler()).fit(huge, labels),
        lambda: sf.ops.correlate(huge[:, None], np.ones((1, 1, 1, 1))),
    ):
        with pytest.raises(MemoryError, match="4,000 samples of the Dask array"):
            call()


def test_mistakes_are_clear():
    net = sf.PCANet(**HASH).fit(X)
    with pytest.raises(NotFittedError):
        sf.PCANet().transform(lazy())
    with pytest.raises(ValueError, match="fitted on the size 12×12"):
        net.transform(lazy(X[:, :9]))
    for call in (net.transform, sf.PCANet(**HASH).fit):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            call(lazy()[da.from_array(y) > 0])
    with pytest.raises(ValueError, match="NaN"):
        sf.RandNet(**HASH).fit(lazy(np.where(X.max() == X, np.nan, X)))


def test_a_cluster_gives_the_same_results_also_when_workers_die(tmp_path):
    model = sf.ShallowClassifier([sf.PLSNet(**HASH), sf.CCANet(**HASH), sf.CosineCKN(4, **POOLED)])
    local = clone(model).fit(X, y)
    unharmed = clone(model).fit(lazy(), y)

    def fatal(name):
        def die_once(block, block_id, marker=tmp_path / name):
            if block_id[0] == 2 and not marker.exists():
                marker.touch()
                os._exit(1)
            return block

        return lazy().map_blocks(die_once, meta=X[:0])

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        warnings.catch_warnings(action="ignore", category=ResourceWarning),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        model.fit(fatal("in fit"), y)
        scores, features = dask.compute(
            model.decision_function(fatal("in predict")), model.nets_[0].transform(lazy())
        )
    assert (tmp_path / "in fit").exists()
    assert (tmp_path / "in predict").exists()
    assert_array_equal(model.coef_, unharmed.coef_)
    assert_allclose(scores, local.decision_function(X), atol=1e-5)
    assert_array_equal(features.toarray(), local.nets_[0].transform(X).toarray())


def test_a_worker_with_another_release_refuses_the_work(monkeypatch):
    sent = pickle.dumps(_dask.Parcel(sf.PCANet((2,))))
    relayed = pickle.dumps(pickle.loads(sent))  # as the scheduler does
    assert pickle.loads(relayed).value.n_filters == (2,)
    monkeypatch.setattr(_dask, "_releases", lambda: "shallowfast 9.9")
    with pytest.raises(ImportError, match=r"worker has shallowfast 9\.9.*client.*scikit-learn"):
        pickle.loads(relayed).value.fit(X)
