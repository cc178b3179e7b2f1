import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import shallowfast as sf
from shallowfast._linalg import neighbors as _neighbors
from shallowfast.features.embedding import _fuzzy, _graphs, _principal, _sparse

SPARSE = [sf.FuzzySparseGraphEmbedding, sf.SDE, sf.USSL]
EMBEDDINGS = [*SPARSE, sf.FuzzyGraphEmbedding, sf.MMC, sf.LPP, sf.NPE]
DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS.flags.writeable = False
X, y = DIGITS[:200] + np.random.default_rng(0).random((200, 64)), LABELS[:200]  # no ties


def naive_neighbors(points, allowed, k):
    distances = np.where(allowed & ~np.eye(len(points), dtype=bool), cdist(points, points), np.inf)
    return [np.argsort(row)[: min(k, np.isfinite(row).sum())] for row in distances]


def naive_weights(points, neighbors, ridge):
    W = np.zeros((len(points),) * 2)
    for i, near in enumerate(neighbors):
        gram = (points[near] - points[i]) @ (points[near] - points[i]).T
        w = np.linalg.solve(gram + ridge * gram.trace() * np.eye(len(near)), np.ones(len(near)))
        W[i, near] = w / w.sum()
    return W


def laplacian(W):
    return np.diag(W.sum(axis=1)) - W


def naive_fuzzy_graphs(points, labels, k, n_within, n_between):
    same, one_hot = labels[:, None] == labels, np.eye(labels.max() + 1)[labels]
    votes = np.array([one_hot[near].mean(axis=0) for near in naive_neighbors(points, True, k)])
    u = (0.51 * one_hot + 0.49 * votes)[:, labels].T
    within = naive_weights(points, naive_neighbors(points, same, n_within), 1) * u
    between = np.zeros_like(u)
    for i, near in enumerate(naive_neighbors(points, ~same, n_between)):
        between[i, near] = 1 - u[i, near]
    return within / within.sum(axis=1, keepdims=True).clip(1e-9), (between + between.T) / 2


def naive_criterion(cls, P):
    """Return A and B, as operators on the samples, straight from each method's definition."""
    identity, same = np.eye(len(P)), y[:, None] == y

    def unit_trace(M):
        return M / np.trace(P.T @ M @ P)

    if cls is sf.MMC:
        return 2 * same / same.sum(axis=1) - identity, None
    if cls is sf.FuzzyGraphEmbedding:
        W, between = naive_fuzzy_graphs(P, y, 5, 5, 5)
        errors = (identity - W).T @ (identity - W)
        return unit_trace(laplacian(between)) - 4 * unit_trace(errors), None
    neighbors = np.array(naive_neighbors(P, True, 5))
    if cls is sf.NPE:
        W = naive_weights(P, neighbors, 1e-3)
        return -(identity - W).T @ (identity - W), identity
    squares, W = np.take_along_axis(cdist(P, P) ** 2, neighbors, 1), 0 * identity
    np.put_along_axis(W, neighbors, np.exp(-squares / squares.mean()), 1)
    W = np.maximum(W, W.T)
    return -laplacian(W), np.diag(W.sum(axis=1))


def assert_parallel(a, b, tol=1e-7):
    cosines = np.vecdot(a, b) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert_allclose(np.abs(cosines), 1, atol=tol)


@parametrize_with_checks([*(cls() for cls in EMBEDDINGS), sf.USSL(graph="neighbors")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n", "k"), [(2, 3), (9, 20), (40, 1), (600, 7)])
def test_neighbors(rng, n, k):
    points, labels = rng.normal(size=(n, 3)), np.r_[0, 1 + np.arange(n - 1) % 3]
    labels[200:300] += 3 * np.arange(len(labels[200:300])) % 12  # small classes among large ones
    labels = rng.permutation(labels)
    same = labels[:, None] == labels
    for found, allowed in [
        (_neighbors.nearest(points, k, 2), True),
        (_neighbors.nearest_in_class(points, labels, k, 2), same),
        (_neighbors.nearest_outside_class(points, labels, k, 2), ~same),
    ]:
        expected = naive_neighbors(points, allowed, k)
        assert [list(row[row >= 0]) for row in found] == list(map(list, expected))


@pytest.mark.parametrize("counts", [(3, 2, 4), (6, 1, 1), (99, 99, 99)])
def test_fuzzy_graphs(rng, counts):
    points, labels = rng.normal(size=(30, 4)), np.r_[0, rng.integers(1, 4, 29)]
    graphs = _fuzzy.fuzzy_graphs(points, labels, *counts, 1)
    for graph, expected in zip(graphs, naive_fuzzy_graphs(points, labels, *counts), strict=True):
        assert_allclose(graph.toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("cls", [sf.MMC, sf.LPP, sf.NPE, sf.FuzzyGraphEmbedding])
def test_dense_embeddings_follow_their_definitions(cls):
    pca = PCA(0.95).fit(X)
    P = pca.transform(X)
    A, B = naive_criterion(cls, P)
    directions = scipy.linalg.eigh(P.T @ A @ P, None if B is None else P.T @ B @ P)[1]
    model = cls(6).fit(X, y)
    assert_parallel(model.components_, directions[:, :-7:-1].T @ pca.components_)
    assert_allclose(model.transform(X), (X - X.mean(axis=0)) @ model.components_.T, atol=1e-9)


def test_the_sparse_projection_is_an_elastic_net_onto_the_dense_one(isa):
    centred, alpha, ridge = X - X.mean(axis=0), 0.05, 0.01
    scores = sf.FuzzyGraphEmbedding(3, energy=1).fit_transform(X, y)
    model = sf.FuzzySparseGraphEmbedding(3, energy=1, alpha=alpha, ridge=ridge).fit(X, y)
    for target, component in zip(scores.T, model.components_, strict=True):
        l1, l2 = alpha * np.abs(target @ centred).max(), ridge * np.vdot(centred, centred)
        peer = ElasticNet((l1 + l2) / len(X), l1_ratio=l1 / (l1 + l2), tol=1e-9).fit(X, target)
        assert_parallel(component[None], peer.coef_[None], tol=1e-3)
        assert np.mean((component == 0) == (peer.coef_ == 0)) > 0.95


def test_sde_without_its_graph_or_penalties_is_pca():
    model = sf.SDE(4, mu=0, alpha=1e-6, ridge=0, energy=1).fit(X)
    assert_parallel(model.components_, PCA(4).fit(X).components_, tol=1e-3)


def test_ussl_finds_the_leading_eigenvectors_of_a_graph_in_pieces(rng):
    points = rng.normal(size=(90, 4)) + 30 * np.eye(3, 4).repeat(30, axis=0)
    points -= points.mean(axis=0)
    graph = _graphs.heat_graph(points, 5, 1)
    functions, degrees = _sparse._smoothest_functions(points, graph, 6, 1), graph.sum(axis=1)
    values = scipy.linalg.eigvalsh(graph.toarray(), np.diag(degrees))[::-1][1:7]
    assert_allclose(graph @ functions, degrees[:, None] * functions * values, atol=1e-5)


@pytest.mark.parametrize("cls", EMBEDDINGS)
def test_accuracy_on_images(cls):
    images = DIGITS.astype(np.uint8).reshape(-1, 8, 8)
    model = make_pipeline(cls(None if cls is sf.USSL else 15), KNeighborsClassifier(1))
    assert model.fit(images[:1200:2], LABELS[:1200:2]).score(images[1::2], LABELS[1::2]) > 0.9
    assert model[0].components_.dtype == np.float32
    assert ((model[0].components_ == 0).mean() > 0.2) == (cls in SPARSE)


@pytest.mark.parametrize("n", [40, 200])
@pytest.mark.parametrize("cls", EMBEDDINGS)
def test_sparse_input_and_threads_change_nothing(cls, n):
    expected = cls(4, n_jobs=1).fit_transform(X[:n], y[:n])
    assert_array_equal(cls(4, n_jobs=3).fit_transform(X[:n], y[:n]), expected)
    assert_allclose(cls(4).fit_transform(sp.csc_matrix(X[:n]), y[:n]), expected, atol=1e-6)
    single = cls(4).fit_transform(sp.csr_array(X[:n], dtype=np.float32), y[:n])
    assert_parallel(single.T, expected.T, tol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_axes_from_some_of_the_samples(rng, monkeypatch, convert):
    monkeypatch.setattr(_principal, "MAX_EIGENPROBLEM", 20)
    rows = rng.normal(size=(70, 5)) @ rng.normal(size=(5, 50)) + 3
    space = _principal.principal_subspace(convert(rows), 1, 1, 1)
    assert_allclose(space.axes @ space.axes.T, np.eye(5), atol=1e-9)
    assert_allclose(space.scores @ space.axes + space.mean, rows, atol=1e-9)


def test_normalize():
    for count, normalize, is_unit in [
        (9, "auto", 0),
        (10, "auto", 1),
        (10, False, 0),
        (2, True, 1),
    ]:
        embedded = sf.MMC(count, normalize=normalize).fit_transform(X, y)
        assert np.allclose(np.linalg.norm(embedded, axis=1), 1) == is_unit


@pytest.mark.parametrize("cls", EMBEDDINGS)
def test_awkward_training_sets(cls):
    rows = np.vstack([X[:4].repeat([7, 1, 2, 1], axis=0), np.zeros((2, 64))])
    labels = [0] * 7 + [1, 2, 2, 3, 3, 0]
    model = cls(3, **{} if cls is sf.MMC else {"n_neighbors": 100})
    for fitted in (model.fit(rows, labels), cls(3).fit(rows, labels), cls().fit(X[:2], [0, 1])):
        assert (fitted.transform(X).std(axis=0) > 0).all()
    with pytest.raises(ValueError, match="more than the rank"):
        cls(5).fit(rows, labels)
    with pytest.raises(ValueError, match="no variance"):
        cls().fit(np.full((6, 4), 0.1, np.float32), [0, 1] * 3)


@pytest.mark.parametrize(
    "bad",
    [{"n_components": 0}, {"energy": 95}, {"alpha": 1}, {"ridge": -1}, {"mu": -1}, {"n_within": 0}],
    ids=str,
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        sf.FuzzySparseGraphEmbedding(**bad).fit(X, y)


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill would end the process")
def test_ctrl_c_ends_the_solvers():
    code = """if True:
        import os, signal, threading, numpy as np
        from shallowfast import LPP, ops
        rng = np.random.default_rng(0)
        tall, square = rng.normal(size=(300000, 16)), rng.normal(size=(1000, 1000))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        for n_jobs in (1, 2):
            for call in (
                lambda: LPP(n_jobs=n_jobs).fit(tall),
                lambda: ops.lasso(square, square[::-1] + square, 1e-6, n_jobs=n_jobs),
            ):
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                try:
                    call()
                except KeyboardInterrupt:
                    print("interrupted")
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert result.stdout.split() == [b"interrupted"] * 4


@pytest.mark.parametrize("energy", [0.95, 0.99])
def test_a_faint_tail_counts_towards_the_energy_in_float32(rng, energy):
    variances = np.r_[1, np.geomspace(3e-3, 1e-4, 99), np.full(500, 4e-6)]
    rows = rng.normal(size=(700, 600)) * np.sqrt(variances)
    single, double = (
        _principal.principal_subspace(rows.astype(x), energy, 1, 1) for x in ("f4", "f8")
    )
    assert single.axes.shape == double.axes.shape
