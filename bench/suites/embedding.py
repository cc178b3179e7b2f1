"""The graph embeddings, each followed by the nearest neighbour."""

import functools
from typing import Any

import numpy as np
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import shallowfast as sf
from harness import Bench, in_fresh_process, load_images, per_class_split, timed
from peers import embedding_peer

OURS = [
    sf.MMC,
    sf.LPP,
    sf.NPE,
    sf.SDE,
    sf.USSL,
    sf.FuzzyGraphEmbedding,
    sf.FuzzySparseGraphEmbedding,
]


def _score(
    bench: Bench, name: str, X: np.ndarray, y: np.ndarray, per_class: int, count: Any
) -> None:
    """Score each method as a linear map, and with its output at unit norm."""
    X = X.reshape(len(X), -1)
    methods = {
        "PCA": PCA(count or 0.95),
        "LDA": make_pipeline(PCA(0.95), LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1)),
        **{cls.__name__: cls(count, normalize=False) for cls in OURS},
    }
    for label, method in methods.items():
        scores, zeros = [], []
        for seed in range(10):
            train, test = per_class_split(y, per_class, seed)
            Z = method.fit(X[train], y[train]).transform(X)
            nearest = KNeighborsClassifier(1)
            forms = Z, Normalizer().transform(Z)
            scores.append([nearest.fit(F[train], y[train]).score(F[test], y[test]) for F in forms])
            zeros.append(np.mean(getattr(method, "components_", 1) == 0))
        (linear, unit), (linear_sd, unit_sd) = 100 * np.mean(scores, 0), 100 * np.std(scores, 0)
        figures = {"unit_norm": unit, "unit_sd": unit_sd, "linear": linear, "linear_sd": linear_sd}
        bench.record(f"{name} {per_class} {label}", **figures, least_zeros=min(zeros))


def orl(bench: Bench) -> None:
    for per_class in range(2, 7):
        _score(bench, "orl", *load_images(bench, "orl"), per_class, None)


def yale_b(bench: Bench) -> None:
    X, y = load_images(bench, "yaleb_32")
    # At unit norm, since brightness would otherwise take nearly all of PCA's energy.
    _score(bench, "yaleb_32", Normalizer().transform(X.reshape(len(X), -1)), y, 16, None)


def wine(bench: Bench) -> None:
    X, y = load_wine(return_X_y=True)
    X = StandardScaler().fit_transform(X)
    _score(bench, "wine", X, y, 24, 2)
    for cls in (sf.USSL, sf.FuzzySparseGraphEmbedding):
        chosen = np.flatnonzero(cls(2, alpha=0.5).fit(X, y).components_.any(axis=0)) + 1
        bench.record(f"wine {cls.__name__} alpha=0.5", features=chosen.tolist())


def speed(bench: Bench) -> None:
    def parallel(ours: np.ndarray, theirs: np.ndarray) -> None:
        cosines = np.vecdot(*(Normalizer().transform(rows) for rows in (ours, theirs)))
        assert np.abs(cosines).min() > 0.99

    X, y = load_images(bench, "orl")
    for per_class in (2, 4, 6):
        train, model = per_class_split(y, per_class, 0)[0], sf.FuzzySparseGraphEmbedding(40)
        data = X[train].reshape(len(train), -1), y[train]
        bench.compare(
            f"FuzzySparseGraphEmbedding orl {per_class}",
            lambda data=data, model=model: model.fit(*data).components_,
            {"scikit-learn": functools.partial(embedding_peer.components, model, *data)},
            check=parallel,
            repeats=3,
        )


def _fit_digits(path: str, cls: type) -> float:
    data = np.load(path)
    X, y = data["X_train"][:20_000], data["y_train"][:20_000]
    return timed(lambda: cls().fit(X, y))[0]


def large(bench: Bench) -> None:
    for cls in OURS:
        seconds, peak = in_fresh_process(_fit_digits, bench.path("mnist"), cls)
        bench.record(f"{cls.__name__} mnist 20000", seconds=seconds, peak_gb=peak)


CASES = [orl, yale_b, wine, speed, large]
