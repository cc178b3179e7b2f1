"""What to mend in a training set: wrong labels, copies, and the labels that it lacks most."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_outlier_detector

from shallowfast._data.groups import find_groups
from shallowfast._data.images import check_images
from shallowfast._data.validation import Validation
from shallowfast._support.checks import check_integer
from shallowfast._support.threads import thread_count, using_jobs
from shallowfast.io import Catalog, for_estimator, list_images
from shallowfast.models import all_classes
from shallowfast.pipeline._pipeline import ImagePipeline, as_text
from shallowfast.pipeline._predictions import predict_files
from shallowfast.pipeline._review import (
    Entry,
    Review,
    ReviewList,
    list_errors,
    list_scored,
    predicted_entry,
)
from shallowfast.pipeline._streaming import Source
from shallowfast.pipeline._suggestions import MAX_CANDIDATES, suggest
from shallowfast.pipeline._training import TrainingSet

_HARDEST_SHARE = 0.1
_NOT_THE_TRAINING_SET = (
    "These are not the images and labels that the model was trained on, in their order. Pass "
    "those, or train again."
)


def review_training(
    model: BaseEstimator,
    source: Source | TrainingSet,
    y: ArrayLike | None = None,
    *,
    X_unlabeled: Source | None = None,
    n_suggestions: int = 48,
    validation: Validation | None = None,
) -> Review:
    """List the likely wrong labels and the copies in a model's training set, and what to label.

    Parameters
    ----------
    model : fitted `ImagePipeline`, classifier or detector
    source, y
        What it was fitted on, in the same order.
    X_unlabeled : paths or images, optional
        The images from which ``n_suggestions`` are chosen for labelling.
    validation : optional
        From `ImagePipeline.validate`, for a model that does not estimate its own accuracy.
    """
    model, count = ImagePipeline.from_fitted(model), check_integer("n_suggestions", n_suggestions)
    data = source if isinstance(source, TrainingSet) else model.read(source, y)
    notes = [f"Input: {model.preparation_.describe()}.", *data.catalog.notes]
    if is_outlier_detector(fitted := model.estimator_):
        return _review_parts(model, data, notes)
    if not hasattr(model, "classes_"):
        raise ValueError(f"This {type(fitted).__name__} is neither a classifier nor a detector.")
    classes, labels = as_text(model.classes_), as_text(data.catalog.require_labels())
    if set(classes) != set(labels):
        raise ValueError(_NOT_THE_TRAINING_SET)
    order = classes.argsort()
    targets = order[np.searchsorted(classes, labels, sorter=order)]
    summary: dict[str, Any] = {"images": len(labels), "classes": len(classes)}
    sizes, recall = np.bincount(targets).tolist(), [None] * len(classes)
    validation = fitted.validation() if hasattr(fitted, "validation") else validation
    if validation and validation.n_held_out:
        # A model of format 1 does not know the sizes of its classes.
        if validation.class_sizes.any() and validation.class_sizes.tolist() != sizes:
            raise ValueError(_NOT_THE_TRAINING_SET)
        figures: dict[str, Any] = validation.as_dict()
        summary |= {key: figures[key] for key in ("accuracy", "balanced_accuracy")}
        summary["held_out"], recall = validation.n_held_out, figures["recall"]
        notes += validation.remarks()
    table = [
        {"label": name, "images": size, "recall": share}
        for name, size, share in zip(classes.tolist(), sizes, recall, strict=True)
    ]
    lists = _list_suspects(model, data, targets) | _list_copies(model, data, labels)
    if X_unlabeled is not None:
        lists["label_next"] = _list_suggestions(model, data, list_images(X_unlabeled), count)
    lists["errors"] = list_errors(data.failures.items())
    return Review("Training", model, summary, notes, {"classes": table}, lists)


def _review_parts(model: ImagePipeline, data: TrainingSet, notes: list[str]) -> Review:
    labels = np.where(data.catalog.require_labels() == 1, "good", "bad")
    catalog, rows = data.catalog.labelled(labels), model.estimator_.suspects_
    if rows.max(initial=0) >= len(catalog):
        raise ValueError(_NOT_THE_TRAINING_SET)
    scores = [x.score or 0.0 for x in predict_files(model, catalog[rows])] if len(rows) else []
    worst = sorted(zip(rows.tolist(), scores, strict=True), key=lambda x: -x[1])
    advice = "These were given as good, but look defective, so the model did not learn from them."
    lists = {
        "set_aside": list_scored("Set aside", advice, catalog, dict(worst)),
        **_list_copies(model, data, labels),
        "errors": list_errors(data.failures.items()),
    }
    summary: dict[str, Any] = {f"{x}_parts": int(np.sum(labels == x)) for x in ("good", "bad")}
    notes = notes + model.estimator_.report().splitlines()
    return Review("Training", model, summary, notes, {}, lists)


def _list_suspects(
    model: ImagePipeline, data: TrainingSet, targets: np.ndarray
) -> dict[str, ReviewList]:
    """Rank the images by how far their label's score trails that of the best other class."""
    fitted, classes, lists = model.estimator_, as_text(model.classes_).tolist(), {}

    def ranked(scores: np.ndarray, rows: np.ndarray) -> list[Entry]:
        others = np.where(targets[rows, None] == np.arange(len(classes)), -np.inf, scores[rows])
        rivals, leads = others.argmax(axis=1), scores[rows, targets[rows]] - others.max(axis=1)
        found = zip(rows.tolist(), rivals.tolist(), leads.tolist(), strict=True)
        return [
            Entry(row, data.catalog.paths[row], classes[targets[row]], classes[rival], lead)
            for row, rival, lead in sorted(found, key=lambda x: x[2])
        ]

    is_held = np.zeros(len(targets), bool)
    if len(getattr(fitted, "held_out_rows_", ())):
        proba = fitted.held_out_proba_
        is_held = ~np.isnan(proba[:, 0])
        # Labels in another order would make nearly every image a suspect.
        if (
            np.mean(fitted.decide(proba[is_held]) == targets[is_held])
            < 0.9 * fitted.estimated_accuracy_
        ):
            raise ValueError(_NOT_THE_TRAINING_SET)
        lists["wrong_labels"] = ReviewList(
            "Likeliest wrong labels",
            f"Of {is_held.sum():,} images that were held out in training, these were taken for "
            "another class, with the probability shown. Correct the wrong labels and train again.",
            [
                x._replace(score=float(proba[x.row].max()))
                for x in ranked(np.log(proba + 1e-300), np.flatnonzero(is_held))
                if x.score is not None and x.score < 0
            ],
            data.catalog,
        )
    # Other kinds of model, such as nearest neighbours, find every training image equally easy.
    if not is_held.all() and getattr(getattr(fitted, "model_", None), "has_evidence", False):
        with using_jobs(model.n_jobs):
            scores = fitted.decision_function(for_estimator(data.images))
        entries = ranked(all_classes(scores.reshape(len(scores), -1)), np.flatnonzero(~is_held))
        lists["hardest"] = ReviewList(
            "Hardest labels to learn",
            f"Of {len(entries):,} images that have no held-out score, these have the smallest lead "
            "over another class. Wrong labels gather here, among right but difficult ones.",
            entries[: round(_HARDEST_SHARE * len(entries))],
            data.catalog,
        )
    return lists


def _list_copies(
    model: ImagePipeline, data: TrainingSet, labels: np.ndarray
) -> dict[str, ReviewList]:
    # The search gets no labels, since it would then look only within each class.
    groups = find_groups(check_images(data.images), threads=thread_count(model.n_jobs)).groups
    sizes, n_labels = np.bincount(groups), np.zeros(groups.max() + 1, int)
    np.add.at(n_labels, np.unique([groups, np.unique_inverse(labels)[1]], axis=1)[0], 1)
    order = np.lexsort((labels, groups, -sizes[groups]))

    def entries(is_listed: np.ndarray) -> list[Entry]:
        return [
            Entry(row, data.catalog.paths[row], str(labels[row]), group=int(groups[row]))
            for row in order[is_listed[groups[order]]].tolist()
        ]

    return {
        "conflicts": ReviewList(
            "Copies whose labels conflict",
            "The images in each box look like one picture. If they are, keep the right label.",
            entries(n_labels > 1),
            data.catalog,
        ),
        "copies": ReviewList(
            "Copies",
            "The images in each box look like one picture. Copies add little to training, and "
            "flatter a test set that has one of them.",
            entries((n_labels == 1) & (sizes > 1)),
            data.catalog,
        ),
    }


def _list_suggestions(
    model: ImagePipeline, data: TrainingSet, unlabeled: Catalog, count: int
) -> ReviewList:
    rows = suggest(model, data.catalog, unlabeled, count)
    results = predict_files(model, unlabeled[rows]) if len(rows) else []
    entries = [predicted_entry(row, x) for row, x in zip(rows.tolist(), results, strict=True)]
    among = f" They are from a random {MAX_CANDIDATES:,} of the {len(unlabeled):,}."
    advice = (
        "Each stands for many unlabelled images that the model is unsure of. Label them from the "
        "top, and train again."
    )
    return ReviewList(
        "Label these next", advice + among * (len(unlabeled) > MAX_CANDIDATES), entries, unlabeled
    )
