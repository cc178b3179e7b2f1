"""The linear classifiers, beside a feature matrix and scikit-learn's SVMs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC, LinearSVC

import shallowfast as sf
from harness import Peers, peer_module
from shallowfast._data.images import check_images
from shallowfast.features.hashing import clustered_networks
from shallowfast.models import best_classes
from suites.sweep.draws import Draw
from suites.sweep.networks import hash_problem, numpy_kernels
from suites.sweep.trials import Predictor, Trial, as_accurate, mostly_equal, subject

Scorer = Callable[[np.ndarray], np.ndarray]


def linear_svc(features: Any, y: np.ndarray, C: float) -> LinearSVC:
    return LinearSVC(C=C, tol=0.1, dual=True, random_state=0).fit(features, y)


def _unfrozen(net: Any) -> Any:
    return net.estimator if isinstance(net, FrozenEstimator) else net


def torch_scorers(model: sf.ShallowClassifier, n: int) -> dict[str, Scorer]:
    """Return the forms of a model on one hash network: histograms, then a product by BLAS."""
    weights = np.ascontiguousarray(model.coef_.T)
    step = max(1, min(n, 2**24 // len(weights)))

    def scores(transform: Any, X: np.ndarray) -> np.ndarray:
        parts = [transform(X[start : start + step]) @ weights for start in range(0, len(X), step)]
        return np.concatenate(parts) + model.intercept_

    forms = peer_module("hash_peers").transformers(_unfrozen(model.nets_[0]), step)
    return {name: functools.partial(scores, form) for name, form in forms.items()}


def _svc_on(model: sf.ShallowClassifier, X: np.ndarray, y: np.ndarray) -> Scorer:
    """Train on the features of the model's one network, which the peer gets at our speed."""
    (net,), (scale,) = model.nets_, model.scales_
    svc = linear_svc(net.transform(X) / scale, y, model.C_)
    return lambda new: svc.decision_function(net.transform(new) / scale).reshape(len(new), -1)


def _fit_check(draw: Draw) -> Callable[[Any, list[Scorer]], None]:
    def check(ours: Any, members: list[Scorer]) -> None:
        as_accurate(draw, ours.predict, lambda X: best_classes(sum(x(X) for x in members)))

    return check


def _predictions(scorers: dict[str, Scorer], X: np.ndarray) -> Peers:
    return {name: lambda x=x: best_classes(x(X)) for name, x in scorers.items()}


def _few_classes(X: np.ndarray, y: np.ndarray, net: Any, draw: Draw) -> tuple[np.ndarray, ...]:
    """LinearSVC takes a pass over the features for each class, so its work is capped too."""
    max_images = 1e8 / (X[0, ..., 0].size * net.n_filters[0] * (y.max() + 1))
    kept = len(X) if draw.scale else max(int(max_images), 2 * (y.max() + 1))
    return X[:kept], y[:kept]


@subject("ShallowClassifier", draws=3)
def shallow_classifier(draw: Draw) -> Iterator[Trial]:
    net, X, y = hash_problem(draw, sf.PCANet, max_bits=10)
    train = _few_classes(X, y, net, draw)
    model = sf.ShallowClassifier(FrozenEstimator(net.fit(X)))
    yield Trial(
        f"fit on {len(train[0])}",
        lambda: model.fit(*train),
        lambda: {"LinearSVC": lambda: [_svc_on(model, *train)]},
        _fit_check(draw),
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
    net, X, y = hash_problem(draw, sf.PLSNet, 3e8, max_bits=8)
    X, y = _few_classes(X, y, net, draw)
    clusters = draw.between(2, 3, 5, "clusters")
    model = sf.ClusteredPLSNetClassifier(**net.get_params(), n_clusters=clusters)

    def peer() -> list[Scorer]:
        with numpy_kernels():
            clustered_networks(net, check_images(X), y, clusters, model.n_patches)
        return [_svc_on(member, X, y) for member in model.members_]

    check = _fit_check(draw)
    yield Trial("fit", lambda: model.fit(X, y), lambda: {"NumPy and LinearSVC": peer}, check)

    def peers() -> Peers:
        each = [torch_scorers(member, len(X)) for member in model.members_]
        sums = {name: lambda X, name=name: sum(x[name](X) for x in each) for name in each[0]}
        return _predictions(sums, X)

    yield Trial("predict", lambda: model.predict(X), peers, mostly_equal)


@subject("AutoClassifier", draws=1)
def auto(draw: Draw) -> Iterator[Trial]:
    """The peer is told which networks and which C the search chose, and uses our filter learner.

    It computes the features in PyTorch, and validates and trains on one Gram matrix.
    """
    n = draw.count(40, 200)
    classes = draw.between(2, 4, 10, "classes")
    X, y = draw.labelled(n, draw.size(16, 48**2), draw.pick((3, 1)), classes)
    model = sf.AutoClassifier("fast")

    def features(nets: list[Any], images: np.ndarray) -> np.ndarray:
        return np.hstack([peer_module("second_order_peer").features(net, images) for net in nets])

    def validated() -> Predictor:
        best = model.best_estimator_
        nets = [clone(_unfrozen(net)).fit(X, y) for net in best.nets_]
        rows = features(nets, X)
        gram, svc = rows @ rows.T, SVC(C=best.C_, kernel="precomputed")
        cross_val_predict(svc, gram, y, cv=StratifiedKFold(min(10, n // classes)))
        svc.fit(gram, y)
        return lambda new: svc.predict(features(nets, new) @ rows.T)

    def check(ours: Any, theirs: Predictor) -> None:
        as_accurate(draw, ours.predict, theirs)

    yield Trial("fit", lambda: model.fit(X, y), lambda: {"PyTorch and SVC": validated}, check)

    def peers() -> Peers:
        best = model.best_estimator_
        nets, weights = list(map(_unfrozen, best.nets_)), model.gain_ * best.coef_.T
        offsets = model.gain_ * best.intercept_ + model.offsets_
        return {"PyTorch": lambda: best_classes(features(nets, X) @ weights + offsets)}

    yield Trial("predict", lambda: model.predict(X), peers, mostly_equal)
