"""The linear classifiers, beside a feature matrix and scikit-learn's LinearSVC."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVC

import shallowfast as sf
from harness import Peers, peer_module
from shallowfast._base.decision import best_classes
from shallowfast._base.sources import unfrozen
from shallowfast._data.images import check_images
from suites.sweep.draws import Draw
from suites.sweep.networks import hash_problem, numpy_kernels
from suites.sweep.trials import Trial, mostly_equal, subject

Scorer = Callable[[np.ndarray], np.ndarray]


def linear_svc(features: Any, y: np.ndarray, C: float) -> LinearSVC:
    return LinearSVC(C=C, tol=0.1, dual=True, random_state=0).fit(features, y)


def torch_scorers(model: sf.ShallowClassifier, n: int) -> dict[str, Scorer]:
    """Return the forms of a model on one hash network: histograms, then a product by BLAS."""
    weights = np.ascontiguousarray(model.coef_.T)
    step = max(1, min(n, 2**24 // len(weights)))

    def scores(transform: Any, X: np.ndarray) -> np.ndarray:
        parts = [transform(X[start : start + step]) @ weights for start in range(0, len(X), step)]
        return np.concatenate(parts) + model.intercept_

    forms = peer_module("hash_peers").transformers(unfrozen(model.nets_[0]), step)
    return {name: functools.partial(scores, form) for name, form in forms.items()}


def _svc_on(model: sf.ShallowClassifier, X: np.ndarray, y: np.ndarray) -> tuple[LinearSVC, Any]:
    """Train on the model's own features, which the peer gets at our speed."""
    parts = [x.transform(X) / scale for x, scale in zip(model.nets_, model.scales_, strict=True)]
    features = parts[0] if len(parts) == 1 else np.hstack(parts)
    return linear_svc(features, y, model.C_), features


def _as_accurate(X: np.ndarray, y: np.ndarray, ours: Any, theirs: tuple[LinearSVC, Any]) -> None:
    assert ours.score(X, y) >= theirs[0].score(theirs[1], y) - 0.1


def _predictions(scorers: dict[str, Scorer], X: np.ndarray) -> Peers:
    return {name: lambda x=x: best_classes(x(X)) for name, x in scorers.items()}


def _few_classes(X: np.ndarray, y: np.ndarray, net: Any, draw: Draw) -> tuple[np.ndarray, ...]:
    """LinearSVC takes a pass over the features for each class, so its work is capped too."""
    most = 1e8 / (X[0, ..., 0].size * net.n_filters[0] * (y.max() + 1))
    kept = len(X) if draw.scale else max(int(most), 2 * (y.max() + 1))
    return X[:kept], y[:kept]


@subject("ShallowClassifier", draws=3)
def shallow_classifier(draw: Draw) -> Iterator[Trial]:
    net, X, y = hash_problem(draw, sf.PCANet, most_bits=10)
    train = _few_classes(X, y, net, draw)
    model = sf.ShallowClassifier(FrozenEstimator(net.fit(X)))
    yield Trial(
        f"fit on {len(train[0])}",
        lambda: model.fit(*train),
        lambda: {"LinearSVC": lambda: _svc_on(model, *train)},
        functools.partial(_as_accurate, *train),
    )
    for part in (X, X[:1]):
        yield Trial(
            f"predict {len(part)}",
            functools.partial(model.predict, part),
            lambda part=part: _predictions(torch_scorers(model, len(part)), part),
            mostly_equal,
        )


@subject("ClusteredPLSNetClassifier", draws=1)
def clustered(draw: Draw) -> Iterator[Trial]:
    """The peer learns the same filters on NumPy's patch matrices."""
    net, X, y = hash_problem(draw, sf.PLSNet, 3e8, most_bits=8)
    X, y = _few_classes(X, y, net, draw)
    clusters = draw.between(2, 3, 5, "clusters")
    model = sf.ClusteredPLSNetClassifier(**net.get_params(), n_clusters=clusters)

    def peer() -> tuple[LinearSVC, Any]:
        with numpy_kernels():
            model._learn_networks(clone(net), check_images(X), y)
        return [_svc_on(member, X, y) for member in model.members_][-1]

    check = functools.partial(_as_accurate, X, y)
    yield Trial("fit", lambda: model.fit(X, y), lambda: {"NumPy and LinearSVC": peer}, check)

    def peers() -> Peers:
        each = [torch_scorers(member, len(X)) for member in model.members_]
        sums = {name: lambda X, name=name: sum(x[name](X) for x in each) for name in each[0]}
        return _predictions(sums, X)

    yield Trial("predict", lambda: model.predict(X), peers, mostly_equal)


@subject("AutoClassifier", draws=1)
def auto(draw: Draw) -> Iterator[Trial]:
    """The peer is told which networks to fit, and only validates and trains on their features."""
    n = draw.count(40, 200)
    classes = draw.between(2, 4, 10, "classes")
    X, y = draw.labelled(n, draw.size(16, 48**2), draw.pick((3, 1)), classes)
    model = sf.AutoClassifier("fast")

    def validated() -> tuple[LinearSVC, Any]:
        best = model.best_estimator_
        for net in best.nets_:
            clone(unfrozen(net)).fit(X, y)
        svc, features = _svc_on(best, X, y)
        for rows, _ in KFold(10, shuffle=True, random_state=0).split(y):
            linear_svc(features[rows], y[rows], best.C_)
        return svc, features

    def from_features() -> np.ndarray:
        best = model.best_estimator_
        parts = [net.transform(X) for net in best.nets_]
        features = sparse.hstack(parts) if any(map(sparse.issparse, parts)) else np.hstack(parts)
        scores = features @ best.coef_.T + best.intercept_
        return best_classes(model.gain_ * scores + model.offsets_)

    check = functools.partial(_as_accurate, X, y)
    yield Trial("fit", lambda: model.fit(X, y), lambda: {"LinearSVC": validated}, check)
    peers = {"its own features and BLAS": from_features}
    yield Trial("predict", lambda: model.predict(X), lambda: peers, mostly_equal)
