"""AutoClassifier beside a pretrained ResNet-18 and a small CNN."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC

import shallowfast as sf
from harness import Bench, halve, in_fresh_process, median_seconds, per_class_split

EFFORTS = ("fast", "balanced", "best")
# The images per class, the ResNet's enlargement, and the best PCANet that we found by hand.
FEW_LABELS = {
    "orl": (2, 2, sf.PCANet(grid=2, norm="hellinger")),
    "neu": (10, 1, sf.PCANet(grid=1, norm="hellinger")),
    "eth80": (10, 2, sf.PCANet(grid=2, norm="hellinger")),
}
OTHER_SETS = {
    "yaleb_32": (5, 4, sf.PCANet(grid=7, norm="hellinger")),
    "coil20_32": (3, 4, sf.PCANet(grid=2, norm="hellinger")),
}
SEEDS = range(10)


def _spent(function: Any, *args: Any) -> tuple[Any, float, float]:
    """Return a call's result, its seconds and its core-seconds."""
    start, cores = time.perf_counter(), time.process_time()
    result = function(*args)
    return result, time.perf_counter() - start, time.process_time() - cores


def _few(
    bench: Bench, name: str, k: int, enlarge: int, pcanet: Any, efforts: tuple[str, ...]
) -> None:
    from peers.rivals import ResNetEmbedding

    X, y = bench.data(name)["X"], bench.data(name)["y"]
    splits = [per_class_split(y, k, seed) for seed in SEEDS]
    resnet = ResNetEmbedding(X[:32], enlarge)
    features, seconds, cores = _spent(resnet, X)
    scores = [
        LinearSVC(C=10, dual=True, max_iter=10_000).fit(features[a], y[a]).score(features[b], y[b])
        for a, b in splits
    ]
    bench.record(
        f"{name}, {k} a class: ResNet-18",
        accuracy=float(np.mean(scores)),
        embed_set_s=seconds,
        fit_core_s=cores * len(splits[0][0]) / len(X),
        dtype=str(resnet.dtype),
    )
    small = halve(X) if name == "orl" else X
    scores = [
        sf.ShallowClassifier(pcanet).fit(small[a], y[a]).score(small[b], y[b]) for a, b in splits
    ]
    bench.record(f"{name}, {k} a class: PCANet", accuracy=float(np.mean(scores)))
    for effort in efforts:
        fits = [_spent(sf.AutoClassifier(effort).fit, X[a], y[a]) for a, _ in splits]
        models = [model for model, *_ in fits]
        scores = [model.score(X[b], y[b]) for model, (_, b) in zip(models, splits, strict=True)]
        theirs, *ours = median_seconds(
            lambda: resnet(X[:128]), *(lambda m=m: m.predict(X[:128]) for m in models), repeats=3
        )
        bench.record(
            f"{name}, {k} a class: {effort}",
            accuracy=float(np.mean(scores)),
            estimate=float(np.mean([model.estimated_accuracy_ for model in models])),
            fit_s=float(np.median([fit[1] for fit in fits])),
            fit_core_s=float(np.median([fit[2] for fit in fits])),
            predict_ms=float(np.mean(ours)) / 128 * 1e3,
            predict_ratio=theirs / float(np.mean(ours)),
        )


def few_labels(bench: Bench) -> None:
    for name, settings in FEW_LABELS.items():
        _few(bench, name, *settings, EFFORTS[:2])


def few_labels_elsewhere(bench: Bench) -> None:
    for name, settings in OTHER_SETS.items():
        _few(bench, name, *settings, EFFORTS[1:2])


def _calibration_error(probabilities: np.ndarray, correct: np.ndarray) -> float:
    """The expected calibration error of the top class, over 15 bins of equal width."""
    confidence = probabilities.max(axis=1)
    gaps = np.bincount(np.minimum(15 * confidence, 14).astype(int), confidence - correct)
    return float(np.abs(gaps).sum() / len(correct))


def _train_and_test(path: Path, contender: str | float) -> dict[str, Any]:
    data = dict(np.load(path))
    if isinstance(contender, str):
        model: Any = sf.AutoClassifier(contender)
    else:
        from peers.rivals import SmallCNN

        model = SmallCNN(contender)
    _, seconds, cores = _spent(model.fit, data["X_train"], data["y_train"])
    predicted, predicting, _ = _spent(model.predict, data["X_test"])
    correct = predicted == data["y_test"]
    row = {
        "accuracy": float(correct.mean()),
        "fit_s": seconds,
        "fit_core_s": cores,
        "predict_ms": predicting / len(correct) * 1e3,
    }
    if isinstance(contender, str):
        print(model.report())
        error = _calibration_error(model.predict_proba(data["X_test"]), correct)
        row |= {"estimate": model.estimated_accuracy_, "calibration_error": error}
    return row


def _all_labels(bench: Bench, name: str, contenders: dict[str, str | float]) -> None:
    for label, contender in contenders.items():
        row, peak = in_fresh_process(_train_and_test, bench.path(name), contender)
        bench.record(f"{name}: {label}", **row, peak_gb=peak)


def cifar10(bench: Bench) -> None:
    _all_labels(bench, "cifar10", {effort: effort for effort in EFFORTS})


def cifar10_cnn(bench: Bench) -> None:
    _all_labels(bench, "cifar10", {f"CNN, {x} epoch{'s' * (x != 1)}": x for x in (1, 1.5, 3, 8)})


def mnist(bench: Bench) -> None:
    _all_labels(bench, "mnist", {effort: effort for effort in EFFORTS[:2]})


CASES = [few_labels, few_labels_elsewhere, cifar10, cifar10_cnn, mnist]
