"""PCANet and the classifier, end to end."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

import shallowfast as sf
from harness import Bench, in_fresh_process, median_seconds, timed
from peers import numpy_peer
from suites._settings import LARGE, MNIST, SMALL


def fastest(
    peers: dict[str, Callable[[np.ndarray], Any]], X: np.ndarray
) -> dict[str, Callable[[], Any]]:
    """Keep the two variants that do best on a few images."""
    trials = [functools.partial(peer, X[:128]) for peer in peers.values()]
    ranked = sorted(zip(median_seconds(*trials, repeats=3), peers, strict=True))
    return {name: functools.partial(peers[name], X) for _, name in ranked[:2]}


def same_features(ours: sparse.csr_matrix, theirs: np.ndarray) -> None:
    assert np.abs(ours[::20].toarray() - theirs[::20]).sum() < 1e-2 * theirs[::20].sum()


def same_scores(ours: np.ndarray, theirs: np.ndarray) -> None:
    """Not all agree: on flat patches, PyTorch's bits are rounding noise."""
    assert np.quantile(np.abs(ours - theirs), 0.8) < 0.005


def similar_scores(ours: np.ndarray, theirs: np.ndarray) -> None:
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.98


def inference(bench: Bench) -> None:
    import torch

    from peers import torch_peer

    torch.set_num_threads(bench.threads)
    data = bench.data("cifar10")
    for name, settings, n in [("large", LARGE, 1000), ("small", SMALL, 3000)]:
        X = data["X_test"][:n]
        model = sf.ShallowClassifier(sf.PCANet(**settings))
        net = model.fit(data["X_train"][:2000], data["y_train"][:2000]).nets_[0]
        peers = torch_peer.variants(net)
        bench.compare(
            f"transform, {name}, {n} images",
            functools.partial(net.transform, X),
            fastest({key: peer.transform for key, peer in peers.items()}, X),
            check=same_features,
        )
        scorers = {
            "histograms": {key: peer.linear_scorer(model) for key, peer in peers.items()},
            "tables": {key: peer.table_scorer(model) for key, peer in peers.items()},
        }
        coarse = copy.deepcopy(model)
        in_bytes = dataclasses.replace(net.model_, precision="int8")
        coarse.model_ = dataclasses.replace(model.model_, features=(in_bytes,))
        for form, own in scorers.items():
            best = fastest(own, X)
            label = f"predict, {name}, {n} images, peer by {form}"
            bench.compare(
                label, functools.partial(model.decision_function, X), best, check=same_scores
            )
            if name == "large":
                bench.compare(
                    f"{label}, int8",
                    functools.partial(coarse.decision_function, X),
                    best,
                    check=similar_scores,
                )


def one_image(bench: Bench) -> None:
    data = bench.data("cifar10")
    X = data["X_test"][:2000]
    model = sf.ShallowClassifier(sf.PCANet(**LARGE))
    model.fit(data["X_train"][:2000], data["y_train"][:2000]).predict(X)
    alone, together = median_seconds(
        lambda: [model.predict(image[None]) for image in X], lambda: model.predict(X)
    )
    bench.record(
        "predict, large, one image per call",
        alone_us=1e6 * alone / len(X),
        in_a_batch_us=1e6 * together / len(X),
        cost_ratio=alone / together,
    )


def same_filters(ours: sf.PCANet, theirs: list[np.ndarray]) -> None:
    for a, b in zip(ours.filters_, theirs, strict=True):
        assert np.abs(np.einsum("fchw,fchw->f", a, b)).min() > 0.99


def learning(bench: Bench) -> None:
    X = bench.data("cifar10")["X_train"][:3000]
    for name, settings in [("large", LARGE), ("small", SMALL)]:
        net = sf.PCANet(**settings)
        peer = functools.partial(
            numpy_peer.pcanet_filters, X, net.n_filters, net.filter_size, bench.threads
        )
        bench.compare(
            f"learn filters, {name}, {len(X)} images",
            functools.partial(net.fit, X),
            {"NumPy im2col and BLAS": peer},
            check=same_filters,
            repeats=3,
        )


def liblinear(bench: Bench) -> None:
    data = bench.data("cifar10")
    X, y = data["X_train"][:10000], data["y_train"][:10000]
    model = sf.ShallowClassifier(sf.PCANet(**SMALL))
    (ours,) = median_seconds(lambda: model.fit(X, y), repeats=3)
    net, scale = model.nets_[0], model.scales_[0]
    features = net.transform(X).astype(np.float64)
    features.data /= scale
    peer = LinearSVC(C=model.C_, tol=0.1, dual=True, random_state=0)
    theirs, _ = timed(lambda: peer.fit(features, y))
    batches = np.array_split(data["X_test"], 10)
    predicted = np.concatenate([peer.predict(net.transform(x) / scale) for x in batches])
    bench.record(
        "fit, small, 10000 images",
        ours_s=ours,
        peer="LinearSVC(tol=0.1), one thread",
        peer_s=theirs,
        ratio=theirs / ours,
        accuracy=100 * model.score(data["X_test"], data["y_test"]),
        peer_accuracy=100 * (predicted == data["y_test"]).mean().item(),
    )


def train_and_test(path: Path, model: Any) -> dict[str, float]:
    data = dict(np.load(path))
    seconds, _ = timed(lambda: model.fit(data["X_train"], data["y_train"]))
    return {"fit_s": seconds, "accuracy": 100 * model.score(data["X_test"], data["y_test"])}


def record_run(bench: Bench, name: str, data_set: str, model: Any, **figures: Any) -> None:
    """Train on a whole data set in a new process, so that its peak memory is its own."""
    result, peak = in_fresh_process(train_and_test, bench.path(data_set), model)
    bench.record(name, **result, peak_gb=peak, **figures)


def whole_sets(bench: Bench) -> None:
    for name, data_set, net in [
        ("CIFAR-10, large", "cifar10", sf.PCANet(**LARGE)),
        ("CIFAR-10, large, int8", "cifar10", sf.PCANet(**LARGE, precision="int8")),
        ("CIFAR-10, large, pyramid", "cifar10", sf.PCANet(**LARGE, pyramid=(4, 2, 1))),
        ("MNIST", "mnist", sf.PCANet(**MNIST)),
        ("MNIST, int8", "mnist", sf.PCANet(**MNIST, precision="int8")),
    ]:
        record_run(bench, name, data_set, sf.ShallowClassifier(net))


def threads(bench: Bench) -> None:
    data = bench.data("cifar10")
    X, y = data["X_train"][:5000], data["y_train"][:5000]
    models = [
        sf.ShallowClassifier(sf.PCANet(**LARGE, n_jobs=n), n_jobs=n) for n in (bench.threads, 1)
    ]
    calls: dict[str, Callable[[Any], np.ndarray]] = {
        "fit": lambda model: model.fit(X, y).intercept_,
        "encode": lambda model: model.nets_[0].encode(X[:2000]),
        "transform": lambda model: model.nets_[0].transform(X[:1000]).data,
        "predict": lambda model: model.decision_function(X),
    }
    for name, call in calls.items():
        many, one = (functools.partial(call, model) for model in models)
        check = np.testing.assert_array_equal
        bench.compare(
            f"{name}, large",
            many,
            {"one thread": one},
            check=check,
            repeats=3 if name == "fit" else 9,
        )


CASES = [inference, one_image, learning, liblinear, whole_sets, threads]
