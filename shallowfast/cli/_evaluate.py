from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shallowfast.cli._errors import SOME_IMAGES_FAILED
from shallowfast.cli._options import (
    Data,
    Jobs,
    Json,
    Labels,
    Model,
    note_resizing,
    open_data,
    open_model,
)
from shallowfast.cli._output import (
    check_destination,
    count,
    note,
    note_failures,
    say,
    say_json,
    say_table,
)
from shallowfast.cli._pictures import write_picture

if TYPE_CHECKING:
    from shallowfast.pipeline import Evaluation

_MOST_CLASSES_IN_MATRIX = 20
_MOST_CONFUSIONS = 15


def evaluate(
    model: Model,
    data: Data,
    labels: Labels = None,
    picture: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE.png", help="Also draw the confusion matrix."),
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Report accuracy by class, and the confusion matrix."""
    if picture:
        check_destination(picture, [model, *data])
    from shallowfast.pipeline import evaluate_files

    pipeline = open_model(model, jobs)
    result = evaluate_files(pipeline, open_data(data), labels)
    note_resizing(pipeline, result.n_resized)
    if n_failed := note_failures(result.failures.items()):
        note(f"The figures leave out {count(n_failed, 'image')} that failed.")
    if result.unknown_classes:
        unknown = ", ".join(result.unknown_classes[:10])
        note(f"The model has never seen these classes, and gets them all wrong: {unknown}")
    if as_json:
        say_json(
            {
                "accuracy": result.accuracy,
                "n_images": len(result.truth),
                "classes": [asdict(figures) for figures in result.by_class()],
                "confusion_matrix": result.confusions.toarray().tolist(),
                "failures": result.failures,
            }
        )
    else:
        _say_figures(result)
    if picture:
        from shallowfast import plot

        write_picture(plot.confusion_matrix(result.truth, result.predicted), picture)
    if n_failed:
        raise typer.Exit(SOME_IMAGES_FAILED)


def _say_figures(result: "Evaluation") -> None:
    say(f"Accuracy: {result.accuracy:.1%} on {count(len(result.truth), 'image')}")
    say()
    rows = [["Class", "Images", "Precision", "Recall", "F1"]]
    for x in result.by_class():
        shares = (
            "-" if share is None else f"{share:.1%}" for share in (x.precision, x.recall, x.f1)
        )
        rows.append([x.label, f"{x.n_images:,}", *shares])
    say_table(rows)
    classes = result.classes
    if len(classes) <= _MOST_CLASSES_IN_MATRIX:
        say()
        say("Confusion matrix: a row is a true class, and a column a predicted one")
        is_narrow = sum(len(name) + 2 for name in classes) < 70
        heads = classes if is_narrow else [f"({i + 1})" for i in range(len(classes))]
        names = classes if is_narrow else [f"{x} {y}" for x, y in zip(heads, classes, strict=True)]
        counts = zip(names, result.confusions.toarray().tolist(), strict=True)
        say_table([["", *heads], *([name, *map(str, row)] for name, row in counts)])
    elif mistakes := result.commonest_mistakes(_MOST_CONFUSIONS):
        say()
        say("The commonest confusions (--json and --plot give the whole matrix)")
        say_table([("True", "Predicted", "Images"), *((a, b, str(n)) for a, b, n in mistakes)], 2)
