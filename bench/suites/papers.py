"""The tables of the PLSNet and DFSNet papers, on the data at hand. The slow cases take minutes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import shallowfast as sf
from harness import Bench, halve, per_class_split
from suites.pcanet import record_run

NETWORKS = [
    sf.DFSNet,
    sf.PCANet,
    sf.RandNet,
    sf.DCTNet,
    sf.CCANet,
    sf.CFRELM,
    sf.LDANet,
    sf.OSNet,
    sf.DCCNet,
    sf.PLSNet,
]
SHARES = (20, 40, 60, 80)
# Images and labels to train on, in an order whose first part is labelled, then those to test on.
Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def run_presets(bench: Bench, published: dict[str, float]) -> None:
    for name, accuracy in published.items():
        record_run(bench, name, "cifar10", sf.preset(name), published=accuracy)


def plsnet(bench: Bench) -> None:
    run_presets(bench, {"plsnet-3x3": 78.3, "plsnet-5x5": 79.07, "plsnet-combined": 80.73})


def clustered(bench: Bench) -> None:
    run_presets(bench, {"clustered-plsnet-3x3": 81.54})


def clustered_full(bench: Bench) -> None:
    run_presets(bench, {"clustered-plsnet-full": 82.42})


def clustered_others(bench: Bench) -> None:
    published = {
        "5x5": 80.98,
        "combined": 82.08,
        "3x3-both-stages": 81.99,
        "5x5-both-stages": 81.65,
    }
    run_presets(bench, {f"clustered-plsnet-{name}": x for name, x in published.items()})


def accuracy(network: Any, split: Split, share: int) -> float:
    """Train on a share of the labels. The other images are unlabelled, for whoever can use them."""
    X, y, X_test, y_test = split
    n = len(X) * share // 100
    return 100 * sf.ShallowClassifier(network).fit(X[:n], y[:n], X_unlabeled=X[n:]).score(
        X_test, y_test
    )


def table(bench: Bench, name: str, splits: Iterable[Split], **settings: Any) -> None:
    splits = list(splits)
    for network in NETWORKS:
        row: dict[str, float | str] = {}
        for share in SHARES:
            try:
                row[f"{share}%"] = np.mean(
                    [accuracy(network(**settings), x, share) for x in splits]
                ).item()
            except ValueError as error:
                row[f"{share}%"] = str(error)
        bench.record(f"{name}, {network.__name__}", **row)


def cifar_split(bench: Bench) -> Split:
    data = bench.data("cifar10")
    order = np.random.default_rng(0).permutation(len(data["y_train"]))
    return data["X_train"][order], data["y_train"][order], data["X_test"], data["y_test"]


def dfsnet_cifar10(bench: Bench) -> None:
    table(bench, "CIFAR-10", [cifar_split(bench)], n_filters=(12, 8), filter_size=5, block_size=8)


def dfsnet_cifar10_wide(bench: Bench) -> None:
    """The paper's 40 and 10 filters, with all labels."""
    model = sf.ShallowClassifier(sf.DFSNet((40, 10), 5, 8))
    record_run(bench, "CIFAR-10, DFSNet, 40 and 10 filters", "cifar10", model)


def dfsnet_eth80(bench: Bench) -> None:
    X, y = (bench.data("eth80")[key] for key in "Xy")
    orders = (
        np.split(np.random.default_rng(seed).permutation(len(y)), [2000]) for seed in range(10)
    )
    splits = ((X[a], y[a], X[b], y[b]) for a, b in orders)
    table(bench, "ETH-80", splits, n_filters=(8, 8), filter_size=7, block_size=7)


def dfsnet_orl(bench: Bench) -> None:
    X, y = halve(bench.data("orl")["X"]), bench.data("orl")["y"]
    drawn = (per_class_split(y, 5, seed) for seed in range(10))
    # One image of each person, then a second of each, and so on.
    orders = ((train.reshape(-1, 5).T.ravel(), test) for train, test in drawn)
    splits = ((X[a], y[a], X[b], y[b]) for a, b in orders)
    table(bench, "ORL", splits, n_filters=(8, 8), filter_size=5, block_size=15, block_overlap=0)


CASES = [
    plsnet,
    clustered,
    clustered_full,
    clustered_others,
    dfsnet_cifar10,
    dfsnet_cifar10_wide,
    dfsnet_eth80,
    dfsnet_orl,
]
