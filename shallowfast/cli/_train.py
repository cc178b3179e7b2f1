import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shallowfast._support.progress import duration, progress
from shallowfast.cli._options import Data, Jobs, Json, Labels, note_resizing, open_data
from shallowfast.cli._output import (
    check_destination,
    count,
    note,
    note_failures,
    one_line,
    say,
    say_json,
    shows_bars,
    size_text,
)

if TYPE_CHECKING:
    from shallowfast.pipeline import Estimate


def train(
    data: Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The file to write.")
    ],
    model: Annotated[
        str,
        typer.Option("--model", "-m", metavar="NAME", help="An estimator or a preset: see info."),
    ] = "AutoClassifier",
    effort: Annotated[
        str | None,
        typer.Option(
            metavar="fast|balanced|best", help="For AutoClassifier. The default is balanced."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A parameter, such as n_filters=16,8. Repeatable."
        ),
    ] = None,
    unlabeled: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Further images to learn filters from. Repeatable."),
    ] = None,
    labels: Labels = None,
    size: Annotated[
        str,
        typer.Option(
            metavar="N|HxW|none",
            help="Shrink the longer side to N pixels, or resize to height x width. By default "
            "only images of over 256 pixels shrink.",
            show_default=False,
        ),
    ] = "auto",
    crop: Annotated[
        bool, typer.Option("--crop", help="Reach --size by cutting the edges off; N is a square.")
    ] = False,
    color: Annotated[
        str, typer.Option(metavar="auto|gray|rgb", help="auto is rgb if any image has colour.")
    ] = "auto",
    holdout: Annotated[
        float,
        typer.Option(
            min=0,
            max=0.9,
            metavar="SHARE",
            help="The share to measure accuracy on; 0 skips that. AutoClassifier needs none.",
        ),
    ] = 0.2,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Train a classifier, save it, and report its held-out accuracy.

    DATA is one folder of images a class, a CSV file with the columns path and label (and group,
    for images that must not be split between training and testing), or NumPy arrays. The saved
    model is trained on all of the images.
    """
    pixels = _parse_size(size)
    check_destination(output, [*data, *(unlabeled or []), *([labels] if labels else [])])
    from shallowfast.cli._models import make_classifier
    from shallowfast.io import ImageFileError
    from shallowfast.pipeline import ImagePipeline, estimate_accuracy
    from shallowfast.saving import save

    classifier = make_classifier(
        model, [*([f"effort={effort}"] if effort else []), *(settings or [])]
    )
    color = color.lower().replace("grey", "gray")
    pipeline = ImagePipeline(classifier, pixels, crop, color, n_jobs=jobs, verbose=shows_bars())
    start = time.perf_counter()
    try:
        images = pipeline._read_training_set(
            open_data(data), labels, None, open_data(unlabeled) if unlabeled else None
        )
        note(f"Training {one_line(classifier)} on {count(len(images.paths), 'image')}.")
        with progress("Fitting", None, shows_bars()):
            pipeline._fit_prepared(images)
    except ImageFileError as error:
        failed = count(note_failures(error.causes.items()), "image")
        raise ValueError(f"Nothing was trained. Mend or remove the {failed} first.") from None
    note_resizing(pipeline, images.n_resized)
    save(pipeline.set_params(verbose=False), output)
    with progress("Measuring accuracy", None, shows_bars() and holdout > 0):
        try:
            estimate = estimate_accuracy(pipeline.set_params(verbose=shows_bars()), images, holdout)
        except ValueError as error:
            note(f"The model cannot be trained without the held-out images: {error}")
            estimate = None
    seconds = time.perf_counter() - start
    choices: list[str] = getattr(pipeline.estimator_, "choices", list)()
    own = getattr(pipeline.estimator_, "validation", None)
    caveats: list[str] = own().remarks() if own else []

    if as_json:
        say_json(
            {
                "path": str(output),
                "estimator": one_line(classifier),
                "n_images": len(images.paths),
                "n_resized": images.n_resized,
                "classes": pipeline.classes_.tolist(),
                "input": asdict(pipeline._preparation),
                "choices": choices,
                "validation": estimate and asdict(estimate),
                "caveats": caveats,
                "seconds": seconds,
            }
        )
        return
    trained_on = f"{count(len(images.paths), 'image')} of {count(len(pipeline.classes_), 'class')}"
    say(f"Trained on {trained_on} in {duration(seconds)}")
    say(f"Input: {pipeline._preparation.describe()}")
    for line in choices:
        say(f"Chose: {line}")
    if estimate or holdout:
        say(_accuracy_line(estimate))
    for line in caveats:
        say(line)
    say(f"Saved {output} ({size_text(output.stat().st_size)})")


def _accuracy_line(estimate: "Estimate | None") -> str:
    if estimate is None:
        return "Accuracy: unknown, as there are too few images or groups to hold any out"
    kind = "Held-out" if estimate.method == "hold-out" else "Estimated"
    return f"{kind} accuracy: {estimate.accuracy:.1%}, from {count(estimate.n_images, 'image')}"


def _parse_size(text: str) -> Any:
    if (text := text.lower()) in ("auto", "none"):
        return None if text == "none" else text
    if match := re.fullmatch(r"(\d{1,9})(?:[x×,](\d{1,9}))?", text):
        return (int(match[1]), int(match[2])) if match[2] else int(match[1])
    raise typer.BadParameter("give a number such as 64, or 48x64, or none.", param_hint="--size")
