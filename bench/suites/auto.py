"""AutoClassifier beside a pretrained ResNet-18 and a small CNN."""

import io
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import shallowfast as sf
from harness import (
    Bench,
    MissingDataError,
    halve,
    in_fresh_process,
    median_seconds,
    per_class_split,
)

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


def _folder(bench: Bench, name: str) -> Path:
    if bench.folder is None or not (bench.folder / name).is_dir():
        raise MissingDataError(f"needs {name}/ in the --data folder")
    return bench.folder / name


def _labelled(bench: Bench, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a set of arrays, or a folder of photographs at 128×128 pixels."""
    if not name.startswith("photos/"):
        data = bench.data(name)
        return (data["X"], data["y"]) if "X" in data else (data["X_test"], data["y_test"])
    paths = sorted(_folder(bench, name).glob("*/*"))
    X = np.array([Image.open(x).convert("RGB").resize((128, 128)) for x in paths])
    return X, np.unique([x.parent.name for x in paths], return_inverse=True)[1]


def _new_kind(bench: Bench, name: str, per_class: int) -> None:
    from peers.rivals import ResNetEmbedding

    paths = sorted(_folder(bench, f"photos/{name}").glob("*/*"))
    y = np.unique([x.parent.name for x in paths], return_inverse=True)[1]
    X = [np.asarray(Image.open(x).convert("RGB")) for x in paths]
    large = np.array([Image.fromarray(x).resize((224, 224), Image.BILINEAR) for x in X])
    embedded, theirs, _ = _spent(ResNetEmbedding(large[:16], 1), large)
    known = {x.tobytes(): row for x, row in zip(X, embedded, strict=True)}
    resnet = FunctionTransformer(lambda images: np.array([known[x.tobytes()] for x in images]))
    rows = []
    for seed in range(5):
        a, b = per_class_split(y, per_class, seed)
        train, test = [X[i] for i in a], [X[i] for i in b]
        svc = LinearSVC(C=10, dual=True, max_iter=10_000).fit(embedded[a], y[a])
        model, fitting, _ = _spent(sf.AutoClassifier().fit, train, y[a])
        predicted, ours, _ = _spent(model.predict, test)
        joined = model.without_search().set_params(extra_nets=[resnet]).fit(train, y[a])
        answers = svc.predict(embedded[b]), predicted, joined.predict(test)
        scores = [balanced_accuracy_score(y[b], x) for x in answers]
        rows.append([*scores, fitting, theirs / len(X) / (ours / len(b))])
    names = "resnet", "balanced", "joined", "fit_s", "predict_ratio"
    figures = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
    bench.record(f"{name}, {per_class} per class", **figures)


def new_kinds(bench: Bench) -> None:
    """Balanced accuracy from few photographs: the ResNet, ours, and ours with it in extra_nets."""
    for name, per_class in {"scenes": 10, "textures": 10, "pollen": 4, "blood_cells": 10}.items():
        _new_kind(bench, name, per_class)


def _exposed(X: np.ndarray, factor: float) -> np.ndarray:
    return np.rint(X * factor).clip(0, 255).astype(np.uint8)


def unknown_and_exposure(bench: Bench) -> None:
    """For each set: what is flagged as unknown, and what is wrong without being flagged."""
    sizes = {"orl": 2, "neu": 10, "eth80": 10, "yaleb_32": 5, "coil20_32": 3, "mnist": 30}
    sizes |= {"cifar10": 30, "photos/blood_cells": 10, "photos/scenes": 10, "photos/textures": 10}
    sets, rng = {name: _labelled(bench, name) for name in sizes}, np.random.default_rng(0)
    for name, (X, y) in sets.items():
        train, test = per_class_split(y, sizes[name], 0)
        model, test = sf.AutoClassifier().fit(X[train], y[train]), rng.permutation(test)[:300]
        shape, mode, row = X.shape[1:], "RGB" if X.ndim == 4 else "L", {}
        for factor in (1, 0.5, 1.3):
            images = _exposed(X[test], factor)
            is_unknown = model.is_unknown(images)
            row[f"wrong_x{factor}"] = np.mean((model.predict(images) != y[test]) & ~is_unknown)
            row[f"unknown_x{factor}"] = is_unknown.mean()
        blanks = [x + rng.normal(0, noise, shape) for x in (0, 20, 128, 255) for noise in (0, 2)]
        noises = [*rng.uniform(0, 255, (4, *shape)), *rng.normal(128, 30, (4, *shape))]
        others = [
            Image.fromarray(x).convert(mode).resize(shape[1::-1])
            for other, (images, _) in sets.items()
            if other != name
            for x in rng.choice(images, 20, replace=False)
        ]
        for kind, images in ("blank", blanks), ("noise", noises), ("other_sets", others):
            row[kind] = model.is_unknown(_exposed(np.array(images), 1)).mean()
        bench.record(name, **{key: float(value) for key, value in row.items()})


def unknown_time(bench: Bench) -> None:
    """The time of `predict_proba`, which tests for unknown images, over that of `predict`."""
    X, y = _labelled(bench, "cifar10")
    for effort in EFFORTS[:2]:
        model = sf.AutoClassifier(effort).fit(X[:3000], y[:3000])
        plain, tested = median_seconds(
            lambda m=model: m.predict(X[-2000:]), lambda m=model: m.predict_proba(X[-2000:])
        )
        bench.record(f"cifar10: {effort}", ratio=tested / plain)


def near_copies(bench: Bench) -> None:
    """Train on each photograph with a darker, a shifted, a blurred and a re-encoded version."""

    def versions(x: np.ndarray) -> list[Any]:
        Image.fromarray(x).save(file := io.BytesIO(), "JPEG", quality=70)
        blurred = Image.fromarray(x).filter(ImageFilter.GaussianBlur(1))
        return [x, _exposed(x, 0.85), np.roll(x, (3, 3), (0, 1)), blurred, Image.open(file)]

    X, y = _labelled(bench, "photos/textures")
    train, test = per_class_split(y, 10, 0)
    copies = np.array([version for x in X[train] for version in versions(x)])
    model = sf.AutoClassifier("fast").fit(copies, y[train].repeat(5))
    bench.record(
        "textures, 400 near copies",
        found=model.n_near_copies_,
        estimate=model.estimated_accuracy_,
        accuracy=model.score(X[test], y[test]),
    )


def small_defects(bench: Bench) -> None:
    """Train on the commutator's 80 good parts and a few cracked ones, from their files."""
    folder = _folder(bench, "inspection/commutator")
    good, new_good = (sorted(folder.glob(f"{x}/good/*")) for x in ("train", "test"))
    cracked = sorted(x for x in folder.glob("test/*/*") if x.parent.name != "good")
    for count, seed in [(count, seed) for count in (8, 15) for seed in range(3)]:
        order = [cracked[i] for i in np.random.default_rng(seed).permutation(len(cracked))]
        model = sf.ImagePipeline(sf.AutoClassifier())
        model.fit(good + order[:count], [0] * len(good) + [1] * count)
        y = np.repeat([0, 1], [len(new_good), len(order) - count])
        scores, hits = model.decision_function(new_good + order[count:]), []
        for path in order[count:]:
            evidence = sf.plot.evidence_map(model, path, 1)
            mask = Image.open(folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png")
            crack = np.argwhere(np.asarray(mask.convert("L").resize(evidence.shape[::-1])) > 0)
            peak = np.unravel_index(evidence.argmax(), evidence.shape)
            hits.append(np.linalg.norm(crack - peak, axis=1).min() <= 0.005 * len(evidence))
        bench.record(
            f"commutator, {count} cracked, split {seed}",
            caught=float(np.mean(scores[y == 1] > 0)),
            good_passed=float(np.mean(scores[y == 0] <= 0)),
            auroc=float(roc_auc_score(y, scores)),
            peak_on_crack=float(np.mean(hits)),
        )


CASES = [few_labels, few_labels_elsewhere, new_kinds, cifar10, cifar10_cnn, mnist]
CASES += [unknown_and_exposure, unknown_time, near_copies, small_defects]
