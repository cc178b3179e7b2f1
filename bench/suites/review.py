"""Whether a review finds wrong labels, and suggests images that are worth labelling."""

from typing import Any

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import shallowfast as sf
from harness import Bench, MissingDataError, per_class_split

FLIPPED_SHARE = 0.05
FIRST_LABELS_PER_CLASS, NEW_LABELS_PER_CLASS = 3, 4


def _images(bench: Bench, name: str) -> tuple[Any, np.ndarray]:
    """Return a set from its .npz file, or else from its folders of photographs."""
    try:
        data = bench.data(name)
    except MissingDataError:
        if bench.folder is None or not (bench.folder / "photos" / name).is_dir():
            raise
        loaded = sf.load_images(bench.folder / "photos" / name)
        return loaded.images, np.unique(loaded.labels, return_inverse=True)[1]
    return (data["X"], data["y"]) if "X" in data else (data["X_train"], data["y_train"])


def _flip(y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels of which a share are moved to another class, and the rows of those."""
    rng, noisy, n_classes = np.random.default_rng(seed), y.copy(), y.max() + 1
    rows = rng.choice(len(y), round(FLIPPED_SHARE * len(y)), replace=False)
    noisy[rows] = (y[rows] + rng.integers(1, n_classes, len(rows))) % n_classes
    return noisy, rows


def wrong_labels(bench: Bench) -> None:
    """The share of the flipped labels that are among twice as many suspects."""
    X, y = _images(bench, "blood_cells")
    models = {
        "wrong_labels": sf.AutoClassifier(),
        "hardest": sf.ShallowClassifier(sf.PCANet(grid=1, norm="hellinger")),
    }
    for name, model in models.items():
        found = []
        for seed in range(5):
            noisy, flipped = _flip(y, seed)
            entries = sf.review_training(model.fit(X, noisy), X, noisy).lists[name].entries
            found.append(np.isin(flipped, [x.row for x in entries[: 2 * len(flipped)]]).mean())
        bench.record(f"blood_cells: {name}", found=float(np.mean(found)), worst=float(min(found)))


def _label_next(bench: Bench, name: str) -> None:
    """Balanced accuracy on a third of the images, after labelling some of the others."""
    X, y = _images(bench, name)
    count, scores = NEW_LABELS_PER_CLASS * len(np.unique(y)), []

    def take(rows: np.ndarray) -> list[np.ndarray]:
        return [X[row] for row in rows]

    for seed in range(6):
        first, rest = per_class_split(y, FIRST_LABELS_PER_CLASS, seed)
        test, pool = np.split(np.random.default_rng(seed).permutation(rest), [len(rest) // 3])
        model = sf.AutoClassifier("fast").fit(take(first), y[first])
        review = sf.review_training(
            model, take(first), y[first], X_unlabeled=take(pool), n_suggestions=count
        )
        suggested = pool[[x.row for x in review.lists["label_next"].entries]]
        scores.append([])
        for new in pool[:count], suggested:
            rows = np.concatenate([first, new])
            predicted = model.fit(take(rows), y[rows]).predict(take(test))
            scores[-1].append(balanced_accuracy_score(y[test], predicted))
    (random, ours), gains = np.mean(scores, axis=0).tolist(), np.diff(scores).ravel()
    error = float(gains.std(ddof=1) / np.sqrt(len(gains)))
    bench.record(
        f"{name}: {count} more labels", random=random, suggested=ours, standard_error=error
    )


def label_next(bench: Bench) -> None:
    for name in "blood_cells", "textures", "eth80":
        _label_next(bench, name)


CASES = [wrong_labels, label_next]
