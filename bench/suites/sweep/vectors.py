"""The estimators and functions that work on vectors."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize

import shallowfast as sf
from harness import Peers, agree
from peers import embedding_peer, sparse_peers
from suites.sweep.draws import Draw
from suites.sweep.trials import Trial, mostly_equal, same_span, subject

EMBEDDINGS = ("MMC", "LPP", "NPE", "SDE", "USSL", "FuzzyGraphEmbedding")


def _split(
    draw: Draw, size: tuple[int, int], n_train: int, n_test: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return training images in classes of one size, their labels, and other images."""
    classes = draw.between(2, 4, min(1000, n_train // 6), "classes")
    n_train -= n_train % classes
    draw.notes.append(f"train={n_train}")
    X, y = draw.labelled(n_train + n_test, size, 1, classes)
    return X[:n_train], y[:n_train], X[n_train:]


def _rows(images: np.ndarray) -> np.ndarray:
    return np.asarray(images.reshape(len(images), -1), np.result_type(images, np.float32))


@subject("SRC", "CRC", "LowRankSRC", "WeightedLowRankSRC")
def representation(draw: Draw) -> Iterator[Trial]:
    is_joint, model = "LowRank" in draw.name, getattr(sf, draw.name)()
    atoms = draw.between(12, 200, 300 if is_joint else 2000)
    count = (
        draw.count(8, 150) if is_joint else draw.count(1, (2e5, 4e6)[draw.name == "CRC"] / atoms)
    )
    train, y, test = _split(draw, draw.size(12, 48**2), atoms, count)

    def peer() -> np.ndarray:
        data = _rows(train), y, _rows(test), model.alpha
        if is_joint:
            weighted = draw.name == "WeightedLowRankSRC"
            return sparse_peers.weighted_low_rank_src(*data, model.eta, model.lam, weighted)
        return (
            sparse_peers.crc(*data) if draw.name == "CRC" else sparse_peers.src(*data, draw.threads)
        )

    yield Trial(
        "fit and predict",
        lambda: model.fit(train, y).predict(test),
        lambda: {"SPAMS" if draw.name == "SRC" else "NumPy": peer},
        mostly_equal,
        exponent=3 if is_joint else 1,
    )


@subject(*EMBEDDINGS, "FuzzySparseGraphEmbedding", draws=1)
def embedding(draw: Draw) -> Iterator[Trial]:
    size = draw.size(8, 64**2)
    n = draw.count(24, min(5000, 2e6 / math.prod(size)))
    train, y, test = _split(draw, size, n, draw.count(1, 1e7 / math.prod(size)))
    model = getattr(sf, draw.name)(min(10, y.max()) if draw.name in ("MMC", "USSL") else 10)
    yield Trial(
        "fit",
        lambda: model.fit(train, y).components_,
        lambda: {
            "scikit-learn and LAPACK": lambda: embedding_peer.components(model, _rows(train), y)
        },
        same_span,
        exponent=3,
    )

    def project() -> np.ndarray:
        embedded = _rows(test) @ model.components_.T - model.components_ @ model.mean_
        return embedded / np.linalg.norm(embedded, axis=1, keepdims=True)

    yield Trial(
        "transform",
        lambda: model.transform(test),
        lambda: {"NumPy": project},
        lambda ours, theirs: agree(normalize(ours), theirs),
        test,
    )


def _features(draw: Draw, most_train: int, values: float) -> tuple[Any, np.ndarray, Any]:
    """Return training features, their labels and other features: pixels, or histograms."""
    is_sparse = draw.pick((False, True), "histograms")
    size = draw.size(12, 64**2)
    width = 8 * 4 * 256 if is_sparse else math.prod(size)
    n = draw.count(24, min(most_train, values / width))
    train, y, test = _split(
        draw, size, n, draw.count(1, min(values / width, 400 * values / width / n))
    )
    if is_sparse:
        net = sf.PCANet(grid=2).fit(train)
        return net.transform(train), y, net.transform(test)
    return _rows(train).astype(np.float32), y, _rows(test).astype(np.float32)


def _dense(features: Any) -> np.ndarray:
    return features.toarray() if sparse.issparse(features) else features


@subject("WhitenedPCA", draws=3)
def whitened_pca(draw: Draw) -> Iterator[Trial]:
    train, _, test = _features(draw, 4000, 5e6)
    count = draw.between(2, 16, min(train.shape) // 3, "components")
    model = sf.WhitenedPCA(count)

    def peers() -> Peers:
        solvers = ["randomized"] + ["covariance_eigh"] * (train.shape[0] >= train.shape[1])
        return {"Gram matrix and LAPACK": lambda: by_gram(_dense(train))} | {
            f"scikit-learn, {x}": functools.partial(by_scikit_learn, x) for x in solvers
        }

    def by_scikit_learn(solver: str) -> np.ndarray:
        pca = PCA(count, whiten=True, svd_solver=solver, random_state=0)
        return pca.fit(_dense(train)).explained_variance_

    def by_gram(rows: np.ndarray) -> np.ndarray:
        centred, n = rows - rows.mean(axis=0), len(rows)
        _, vectors = linalg.eigh(centred @ centred.T, subset_by_index=(n - count, n - 1))
        return np.square(vectors.T[::-1] @ centred).sum(axis=1) / (n - 1)

    check = functools.partial(np.testing.assert_allclose, rtol=0.2)  # randomized is rough
    yield Trial("fit", lambda: model.fit(train).explained_variance_, peers, check, exponent=3)

    def projections() -> Peers:
        weights = np.ascontiguousarray(model.model_.weights.coefficients(count).T)
        offset = model.model_.offset.astype(np.float32)
        found = {"BLAS": lambda: _dense(test) @ weights - offset}
        return found | ({"SciPy": lambda: test @ weights - offset} if sparse.issparse(test) else {})

    work = math.prod(test.shape) * count
    yield Trial("transform", lambda: model.transform(test), projections, agree, test, work)


@subject("NearestNeighborClassifier", draws=4)
def nearest_neighbour(draw: Draw) -> Iterator[Trial]:
    metric = draw.pick(("cosine", "cosine", "chi2"), "metric")
    train, y, test = _features(draw, 20_000, 1e7 if metric == "cosine" else 3e5)
    model = sf.NearestNeighborClassifier(metric=metric).fit(train, y)

    def peers() -> Peers:
        gallery = _dense(train)
        if metric == "chi2":
            return {
                "scikit-learn": lambda: y[additive_chi2_kernel(_dense(test), gallery).argmax(1)]
            }
        gallery = normalize(gallery)
        return {"BLAS": lambda: y[(_dense(test) @ gallery.T).argmax(axis=1)]}

    work = math.prod(test.shape) * train.shape[0]
    yield Trial("predict", lambda: model.predict(test), peers, mostly_equal, (train, test), work, 2)


@subject("pair_distances")
def pair_distances(draw: Draw) -> Iterator[Trial]:
    features, metric = _features(draw, 100_000, 1e7)[0], draw.pick(("cosine", "chi2"), "metric")
    first, second = features[:-1], features[1:]

    def with_numpy() -> np.ndarray:
        a, b = _dense(first), _dense(second)
        if metric == "chi2":
            return np.vecdot(step := a - b, step / (a + b + 1e-30))
        return 1 - np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))

    peers = {"NumPy": with_numpy}
    ours = functools.partial(sf.pair_distances, first, second, metric)
    yield Trial("", ours, lambda: peers, agree, (first, second))


@subject("verify_pairs", draws=1)
def verify_pairs(draw: Draw) -> Iterator[Trial]:
    same = np.arange(draw.count(100, 100_000, "pairs")) % 2 == 0
    distances = draw.rng.normal(-1.0 * same)

    def accuracy(train: np.ndarray, test: np.ndarray) -> float:
        false, true, thresholds = roc_curve(same[train], -distances[train])
        return np.mean((-distances[test] >= thresholds[np.argmax(true - false)]) == same[test])

    def peer() -> float:
        return np.mean([accuracy(*fold) for fold in StratifiedKFold(10).split(same, same)])

    yield Trial(
        "",
        lambda: sf.verify_pairs(distances, same).accuracies.mean(),
        lambda: {"scikit-learn": peer},
        functools.partial(np.testing.assert_allclose, atol=0.05),
    )
