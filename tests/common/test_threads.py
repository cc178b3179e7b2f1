"""Each threaded path, with enough work to start threads. `.ci/sanitize thread` runs these."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

import oracles
import shallowfast as sf
from shallowfast import ops
from shallowfast.classify.svm import _plan

X, y = oracles.textures(400, (24, 24, 3), classes=40)
LARGE = oracles.textures(1, (400, 400, 3))[0]
MAPS = X.transpose(0, 3, 1, 2)
VECTORS = X[:, :8, :8].reshape(len(X), -1) / 255
FILTERS = np.random.default_rng(0).normal(size=(8, 3, 5, 5))
STAGES = [FILTERS, FILTERS[:, :1]]
HASH = {"n_filters": (4, 6), "filter_size": 3}
POOLED = {"filter_size": 3, "n_patches": 4000}
ROUGH = {"tol": 0.3}

CALLS = {
    "patches": lambda **jobs: ops.extract_patches(X[:100], 5, **jobs),
    "moments": lambda **jobs: ops.patch_moments(X, 3, filters=[FILTERS], **jobs).second,
    "correlate": lambda **jobs: ops.correlate(X, FILTERS, **jobs),
    "separable": lambda **jobs: ops.separable_correlate(X, [1] * 9, [1] * 9, np.eye(3), **jobs),
    "codes-of-tiles": lambda **jobs: ops.hash_codes(LARGE, STAGES, **jobs),
    "histograms": lambda **jobs: ops.block_histograms(MAPS, 8, 8, **jobs).data,
    "pooling": lambda **jobs: ops.pyramid_pool(MAPS.repeat(8, axis=1), **jobs),
    "contrast": lambda **jobs: ops.local_contrast_normalize(MAPS, **jobs),
    "contrast-of-one": lambda **jobs: ops.local_contrast_normalize(
        LARGE.transpose(0, 3, 1, 2).repeat(8, axis=1), **jobs
    ),
    "saliency": lambda **jobs: ops.saliency(X[:20], **jobs),
    "saliency-of-one": lambda **jobs: ops.saliency(LARGE[:, :48, :48], **jobs),
    "threshold": lambda **jobs: ops.soft_threshold(np.tile(VECTORS, 32), 0.5, **jobs),
    "lasso": lambda **jobs: ops.lasso(VECTORS, VECTORS[:60], 0.1, **jobs),
    "sparse-lasso": lambda **jobs: ops.lasso(
        sparse.csr_array(VECTORS), sparse.csr_array(VECTORS[:60]), 0.1, **jobs
    ),
}
POOLED_MODELS = {
    "floats": sf.ShallowClassifier(sf.CosineCKN(64, **POOLED), **ROUGH),
    "bytes": sf.ShallowClassifier(
        sf.KMeansNet(32, **POOLED, second_order=16, symmetry="mirror", precision="int8"), **ROUGH
    ),
    "local-coding": sf.KMeansNet(16, **POOLED, coding="llc", pooling="max"),
    "autoencoder": sf.CDSAE(
        64, filter_size=5, n_patches=6000, sampling="random", lcn_window=3, **ROUGH
    ),
}
MODELS = POOLED_MODELS | {
    "gram": sf.ShallowClassifier(sf.PCANet(**HASH, block_size=8), **ROUGH),
    "folded": sf.ShallowClassifier(sf.PLSNet((4, 8), 3, block_size=8), **ROUGH),
    "rebuilt": sf.ShallowClassifier(sf.PCANet(**HASH, block_size=8, pyramid=(2, 1)), **ROUGH),
    "pooled-codes": sf.CFRELM(**HASH, n_patches=1000, pool_size=7, grid=1),
    "chi2": sf.NearestNeighborClassifier(sf.PCANet(**HASH, grid=2), "chi2"),
    "neighbours": sf.NPE(4),
}


def assert_threads_start_and_change_nothing(run):
    with threadpool_limits(1):
        expected = run(n_jobs=1)
        own, everyone = time.thread_time(), time.process_time()
        results = run(n_jobs=4)
        everyone, own = time.process_time() - everyone, time.thread_time() - own
    assert_array_equal(results, expected)
    if time.get_clock_info("thread_time").implementation.startswith("clock_gettime"):
        assert everyone > own, "no other thread ran"


@pytest.mark.parametrize("name", CALLS)
def test_kernels(name):
    assert_threads_start_and_change_nothing(CALLS[name])


@pytest.mark.parametrize("name", MODELS)
def test_estimators(name, monkeypatch):
    if name != "gram":
        monkeypatch.setattr(_plan, "_MAX_GRAM_ROWS", 0)

    # Pooled networks do the most for each image, and ThreadSanitizer is slow.
    images = X[:, :10, :10] if name in POOLED_MODELS else X

    def run(n_jobs):
        model = clone(MODELS[name]).set_params(n_jobs=n_jobs).fit(images, y)
        result = (
            model.decision_function(images) if is_classifier(model) else model.transform(images)
        )
        return result.data if sparse.issparse(result) else result

    assert_threads_start_and_change_nothing(run)


@pytest.mark.parametrize("name", ["folded", "rebuilt", "bytes"])
def test_callers_on_several_threads_share_a_model(name):
    model = clone(MODELS[name]).set_params(n_jobs=2).fit(X[:40], y[:40])
    parts = np.split(X[:120], 4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.decision_function, parts))
    assert_array_equal(results, [model.decision_function(part) for part in parts])
