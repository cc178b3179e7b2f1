"""What to look at among a model's results: its mistakes, and the answers that it is unsure of."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_outlier_detector

from shallowfast._support.checks import check_integer
from shallowfast.io import list_images
from shallowfast.pipeline._evaluation import Evaluation
from shallowfast.pipeline._inspection import DetectorEvaluation
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._predictions import Prediction, predict_files
from shallowfast.pipeline._review import (
    Entry,
    Review,
    ReviewList,
    list_errors,
    list_scored,
    predicted_entry,
    predicted_text,
)
from shallowfast.pipeline._streaming import Source

_UNKNOWN = "Unknown images", "These are like none in training, so they got no label."


def review_evaluation(model: BaseEstimator, result: Evaluation | DetectorEvaluation) -> Review:
    """List every mistake in what `evaluate_files` or `evaluate_detector` returned for a model."""
    model = ImagePipeline.from_fitted(model)
    if isinstance(result, DetectorEvaluation):
        return _review_verdicts(model, result)
    catalog = result.catalog
    truth, predicted, scores = (x.tolist() for x in (result.truth, result.predicted, result.scores))
    is_unknown = np.isnan(result.scores)
    wrong = np.flatnonzero((result.truth != result.predicted) & ~is_unknown).tolist()
    mistakes = [
        Entry(row, catalog.paths[row], truth[row], predicted[row], scores[row])
        for row in sorted(wrong, key=lambda row: -scores[row])
    ]
    unknown = [Entry(x, catalog.paths[x], truth[x]) for x in np.flatnonzero(is_unknown).tolist()]
    confusions = Counter((x.label, x.predicted) for x in mistakes).most_common()
    summary: dict[str, Any] = {
        "images": result.n_images,
        "accuracy": result.accuracy,
        "balanced_accuracy": result.balanced_accuracy,
    }
    notes = []
    if result.beats_guessing is False:
        notes.append("On these images, the model is no better than guessing.")
    if result.unseen_classes:
        notes.append(f"The model has never seen these classes: {', '.join(result.unseen_classes)}.")
    tables: dict[str, Any] = {
        "classes": [
            {"label": x.label, "images": x.n_images, "precision": x.precision, "recall": x.recall}
            for x in result.classes
        ],
        "confusions": [{"label": a, "predicted": b, "images": n} for (a, b), n in confusions],
    }
    advice = "The surest mistakes come first. Among those, the label itself is often wrong."
    lists = {
        "misclassified": ReviewList("Misclassified images", advice, mistakes, catalog, "evidence"),
        "unknown": ReviewList(*_UNKNOWN, unknown, catalog),
        "errors": list_errors(result.failures.items()),
    }
    return Review("Evaluation", model, summary, notes, tables, lists)


def _review_verdicts(model: ImagePipeline, result: DetectorEvaluation) -> Review:
    summary = {
        "good_parts": result.n_good,
        "false_alarms": result.n_false_alarms,
        "bad_parts": result.n_bad,
        "misses": result.n_misses,
        "image_auroc": result.image_auroc,
        "pixel_auroc": result.pixel_auroc,
    }
    table = [
        {"label": name, "images": n, "passed": n - n_failed, "failed": n_failed}
        for name, (n, n_failed) in result.classes.items()
    ]
    lowest = sorted(enumerate(result.bad_scores), key=lambda x: x[1])
    highest = sorted(enumerate(result.good_scores), key=lambda x: -x[1])
    misses, alarms = dict(lowest[: result.n_misses]), dict(highest[: result.n_false_alarms])
    lists = {
        "misses": list_scored("Misses", "These bad parts pass.", result.bad_parts, misses),
        "false_alarms": list_scored(
            "False alarms", "These good parts fail.", result.good_parts, alarms
        ),
        "errors": list_errors(result.failures.items()),
    }
    return Review("Evaluation", model, summary, [], {"classes": table}, lists)


def review_predictions(
    model: BaseEstimator,
    source: Source,
    predictions: Iterable[Prediction] | None = None,
    *,
    reject_below: float | None = None,
    max_entries: int = 100,
) -> Review:
    """List the unknown and doubtful images, or a detector's failed parts, worst first.

    Parameters
    ----------
    model : fitted `ImagePipeline`, classifier or detector
    source : paths or images
    predictions : iterable, optional
        What `predict_files` yields for the two, if it has been called already.
    reject_below : float, optional
        Only lower scores are doubtful. By default the lowest scores are listed, however high.
    max_entries : int, default=100
        Each list keeps this many images and counts the others, so memory stays constant.
    """
    model, catalog = ImagePipeline.from_fitted(model), list_images(source)
    limit, is_detector = check_integer("max_entries", max_entries), is_outlier_detector(model)
    if is_detector and reject_below is not None:
        raise ValueError("reject_below is for classifiers. A detector fails scores above 1.")
    heaps, counts, labels = defaultdict[str, list[Any]](list), Counter[str](), Counter[Any]()
    results = predict_files(model, catalog) if predictions is None else predictions
    for row, (_, x) in enumerate(zip(catalog.paths, results, strict=True)):
        kind, urgency = str(x.status), 0.0
        if x.label is not None and x.score is not None:
            labels[x.label] += 1
            if reject_below is not None and x.score >= reject_below:
                continue
            kind, urgency = (str(x.label), x.score) if is_detector else (kind, -x.score)
        counts[kind] += 1
        keep = heapq.heappush if counts[kind] <= limit else heapq.heappushpop
        keep(heaps[kind], (urgency, -row, x))

    def listed(kind: str, title: str, advice: str) -> ReviewList:
        entries = [predicted_entry(-row, x) for _, row, x in sorted(heaps[kind], reverse=True)]
        n_omitted = counts[kind] - len(entries)
        return ReviewList(
            title, advice, entries, catalog, "heat map" if is_detector else None, n_omitted
        )

    summary: dict[str, Any] = {"images": len(catalog)}
    if is_detector:
        summary |= {"passed": counts["pass"], "failed": counts["fail"]}
        lists = {"failed": listed("fail", "Failed parts", "Scores above 1 fail.")}
    else:
        summary |= {"labelled": labels.total(), "unknown": counts["unknown"]}
        title, advice = "Least certain labels", "The lowest scores come first."
        if reject_below is not None:
            title, advice = "Doubtful labels", f"These score below {reject_below:g}."
            summary["doubtful"] = counts["ok"]
        lists = {"unknown": listed("unknown", *_UNKNOWN), "doubtful": listed("ok", title, advice)}
    errors = [(x.path, x.error) for *_, x in sorted(heaps["error"], reverse=True)]
    lists["errors"] = list_errors(errors, counts["error"] - len(errors))
    table = [{"label": predicted_text(name), "images": n} for name, n in labels.most_common()]
    tables = {} if is_detector else {"classes": table}
    return Review("Predictions", model, summary, [], tables, lists)
