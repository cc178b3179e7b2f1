from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import shallowfast as sf
from shallowfast.cli import _detector as detector
from shallowfast.cli import _options as opt
from shallowfast.cli import _output as out
from shallowfast.cli._errors import SOME_IMAGES_FAILED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CLASSES_IN_MATRIX = 20
_MAX_CONFUSIONS = 15


def evaluate(
    model: opt.Model,
    data: opt.Data,
    labels: opt.Labels = None,
    picture: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE.png", help="Draw the confusions or scores."),
    ] = None,
    report: opt.Report = None,
    good: Annotated[
        str | None, typer.Option(metavar="LABEL", help="For a detector: the label of good parts.")
    ] = None,
    images: opt.Images = None,
    path_column: opt.PathColumn = None,
    label_column: opt.LabelColumn = None,
    jobs: opt.Jobs = None,
    as_json: opt.Json = False,
) -> None:
    """Report accuracy by class, and the confusion matrix.

    For a detector, report the AUROC, misses and false alarms. DATA may then be a folder that has
    train/good, test and ground_truth, whose masks give the pixel AUROC.
    """
    if picture:
        out.check_destination(picture, [model, *data])
    if report:
        out.check_report(report, [model, *data], picture)
    pipeline = opt.open_model(model, jobs)
    if is_detector := detector.is_detector(pipeline):
        data = detector.part_of(data, "test")
    elif good is not None:
        raise ValueError("--good is for detectors, and this model is a classifier.")
    catalog = opt.open_data(data, images, path_column, label_column)
    result: sf.Evaluation | sf.DetectorEvaluation
    if is_detector:
        result = sf.evaluate_detector(pipeline, catalog.labelled(labels), good=good)
    else:
        result = sf.evaluate_files(pipeline, catalog.labelled(labels))
        opt.note_resizing(pipeline, result.n_resized)
        if unseen := out.some_of(result.unseen_classes):
            out.note(f"The model has never seen these classes, and gets them all wrong: {unseen}")
    if n_failed := out.note_failures(result.failures.items()):
        out.note(f"The figures leave out {out.count(n_failed, 'image')} that failed.")
    review = sf.review_evaluation(pipeline, result)
    if as_json:
        out.say_json(_facts(result) | {"review": review.as_dict()})
    elif isinstance(result, sf.Evaluation):
        _say_figures(result)
        _say_confusions(result)
    else:
        detector.say_evaluation(result)
    if report:
        sf.write_report(review, report)
    if picture:
        out.write_picture(_figure(result), picture)
    if n_failed:
        raise typer.Exit(SOME_IMAGES_FAILED)


def _facts(result: "sf.Evaluation | sf.DetectorEvaluation") -> dict[str, Any]:
    if not isinstance(result, sf.Evaluation):
        return detector.evaluation_facts(result)
    keys = "accuracy", "balanced_accuracy", "beats_guessing", "n_images", "n_unknown", "failures"
    return {key: getattr(result, key) for key in keys} | {
        "classes": [asdict(x) for x in result.classes],
        "confusion_matrix": result.confusions.toarray().tolist(),
    }


def _figure(result: "sf.Evaluation | sf.DetectorEvaluation") -> "Figure":
    if isinstance(result, sf.Evaluation):
        return sf.plot.confusion_matrix(result.truth, result.predicted)
    return sf.plot.score_histogram(result.good_scores, result.bad_scores)


def _say_figures(result: "sf.Evaluation") -> None:
    total, balanced = out.count(result.n_images, "image"), result.balanced_accuracy
    out.say(f"Accuracy: {result.accuracy:.1%} on {total} (balanced accuracy: {balanced:.1%})")
    if result.n_unknown:
        out.say(f"Unknown, and counted as wrong: {out.count(result.n_unknown, 'image')}")
    if result.beats_guessing is False:
        out.say("On these images, the model is no better than guessing.")
    rows = [["Class", "Images", "Precision", "Recall", "F1", "Unknown"]]
    for x in result.classes:
        shares = ("-" if y is None else f"{y:.1%}" for y in (x.precision, x.recall, x.f1))
        rows.append([x.label, f"{x.n_images:,}", *shares, f"{x.n_unknown:,}"])
    out.say("")
    out.say_table(rows if result.n_unknown else [row[:-1] for row in rows])


def _say_confusions(result: "sf.Evaluation") -> None:
    classes, cells = [x.label for x in result.classes], result.confusions.tocoo()
    if len(classes) <= _MAX_CLASSES_IN_MATRIX:
        out.say("", "Confusion matrix: a row is a true class, and a column a predicted one")
        is_narrow = sum(len(name) + 2 for name in classes) < 70
        heads = classes if is_narrow else [f"({i + 1})" for i in range(len(classes))]
        names = classes if is_narrow else [f"{x} {y}" for x, y in zip(heads, classes, strict=True)]
        counts = zip(names, cells.toarray().tolist(), strict=True)
        out.say_table([["", *heads], *([name, *map(str, row)] for name, row in counts)])
        return
    by_count = sorted(zip(-cells.data, cells.row, cells.col, strict=True))
    if mistakes := [(classes[a], classes[b], str(-n)) for n, a, b in by_count if a != b]:
        out.say("", "The commonest confusions (--json and --plot give the whole matrix)")
        out.say_table([("True", "Predicted", "Images"), *mistakes[:_MAX_CONFUSIONS]], 2)
