"""A model's predictions, set against the true labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_outlier_detector

from shallowfast._data.validation import summarize_validation
from shallowfast.io import Catalog, ImageFileError, list_images
from shallowfast.pipeline._pipeline import ImagePipeline, as_text
from shallowfast.pipeline._predictions import predict_batches
from shallowfast.pipeline._streaming import Source


@dataclass(frozen=True)
class ClassFigures:
    """How one class fared."""

    label: str
    n_images: int
    n_unknown: int
    precision: float | None  # None if no image was given this label
    recall: float | None  # None if no image has it
    f1: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate_files` found. An unknown image is a miss; one that failed is left out."""

    accuracy: float
    balanced_accuracy: float  # the mean recall of the classes that have images
    beats_guessing: bool | None  # None if all images have one class
    n_images: int
    n_unknown: int
    truth: np.ndarray
    predicted: np.ndarray  # "(unknown)" for an unknown image
    classes: list[ClassFigures]  # those that are true or predicted of any image
    confusions: sparse.csr_array  # true classes by predicted ones, without the unknown images
    unseen_classes: list[str]  # true classes that the model was not trained on
    failures: dict[str, str]
    n_resized: int
    catalog: Catalog  # the images of truth and predicted
    scores: np.ndarray  # as from predict_files, and NaN for an unknown image


def evaluate_files(model: BaseEstimator, source: Source, y: ArrayLike | None = None) -> Evaluation:
    """Compare a classifier's labels with ``y``, or else with the source's own, as text."""
    model, catalog = ImagePipeline.from_fitted(model), list_images(source).labelled(y)
    if is_outlier_detector(model):
        raise ValueError("This model is a detector. Use evaluate_detector.")
    truth = as_text(catalog.require_labels())
    known = as_text(model.classes_).tolist() if hasattr(model, "classes_") else []
    if known and set(known).isdisjoint(truth.tolist()):
        raise ValueError(
            f"None of the labels ({', '.join(np.unique(truth)[:3])}, …) is a class of the model "
            f"({', '.join(known[:3])}, …)."
        )
    batches = list(predict_batches(model, catalog))
    rows = [row for predictions, _ in batches for row in predictions]
    failures = {row.path: row.error for row in rows if row.error is not None}
    status = np.array([row.status for row in rows])
    if (status == "error").all():
        raise ImageFileError(failures)
    truth, is_named = truth[status != "error"], status[status != "error"] == "ok"
    chosen = as_text(np.array([row.label for row in rows if row.status == "ok"]))
    names, places = np.unique(np.concatenate([truth, chosen]), return_inverse=True)
    if all(map(str.isdecimal, names)):  # 9 before 10
        order = np.argsort([len(name) for name in names], kind="stable")
        names, places = names[order], np.argsort(order)[places]
    true, predicted = places[: len(truth)], np.full(len(truth), -1)
    predicted[is_named] = places[len(truth) :]
    cells = true[is_named], predicted[is_named]
    counts = (
        np.bincount(x, minlength=len(names)).tolist()
        for x in (true, true[~is_named], true[true == predicted], predicted[is_named])
    )
    summary = summarize_validation(names, true, np.arange(len(true)), predicted)
    return Evaluation(
        summary.accuracy,
        summary.balanced_accuracy,
        summary.beats_guessing if len(np.unique(true)) > 1 else None,
        len(truth),
        len(truth) - len(chosen),
        truth,
        np.append(names, "(unknown)")[predicted],
        list(map(_figures, names.tolist(), *counts)),
        sparse.csr_array((np.ones(len(chosen), np.int64), cells), shape=(len(names),) * 2),
        sorted(set(truth.tolist()).difference(known)),
        failures,
        sum(n_resized for _, n_resized in batches),
        catalog.without(np.flatnonzero(status == "error")),
        np.array([np.nan if x.label is None else x.score for x in rows if x.error is None]),
    )


def _figures(label: str, n_true: int, n_unknown: int, n_right: int, n_given: int) -> ClassFigures:
    precision, recall = (n_right / total if total else None for total in (n_given, n_true))
    f1 = 2 * n_right / (n_true + n_given)
    return ClassFigures(label, n_true, n_unknown, precision, recall, f1)
