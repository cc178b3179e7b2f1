import re
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import shallowfast as sf
from shallowfast._support.progress import duration, progress
from shallowfast.cli import _detector as detector
from shallowfast.cli import _options as opt
from shallowfast.cli import _output as out

_SIZE_HELP = "N limits the longer side, and HxW is an exact size. auto shrinks only large images."
_MODEL_HELP = "An estimator or preset: see info. The default is AutoClassifier or AnomalyDetector."
_HOLDOUT_HELP = "The share to measure accuracy on; 0 skips that. AutoClassifier needs none."


def train(
    data: opt.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="The file to write.")
    ],
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help=_MODEL_HELP)
    ] = None,
    effort: Annotated[
        str | None, typer.Option(metavar="fast|balanced|best", help="For the default models.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter, as C=2. Repeatable."),
    ] = None,
    unlabeled: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Images to learn from and to suggest. Repeatable."),
    ] = None,
    report: opt.Report = None,
    labels: opt.Labels = None,
    size: Annotated[str, typer.Option(metavar="auto|N|HxW|none", help=_SIZE_HELP)] = "auto",
    crop: Annotated[
        bool, typer.Option("--crop", help="Reach --size by cutting the edges off; N is a square.")
    ] = False,
    color: Annotated[
        str, typer.Option(metavar="auto|gray|rgb", help="auto is rgb if any image has colour.")
    ] = "auto",
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, metavar="SHARE", help=_HOLDOUT_HELP)
    ] = 0.2,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Train without the damaged files, and list them.")
    ] = False,
    images: opt.Images = None,
    path_column: opt.PathColumn = None,
    label_column: opt.LabelColumn = None,
    jobs: opt.Jobs = None,
    as_json: opt.Json = False,
) -> None:
    """Train a classifier or a detector, save it, and report how it does on held-out images.

    DATA is one folder of images per class, a CSV file with the columns path and label (and group,
    for images that must not be split between training and testing), or NumPy arrays. The saved
    model is trained on all of the images.

    Images of one class, or a folder that has train/good, give a detector of defects.
    """
    pixels, color = _parse_size(size), color.lower().replace("grey", "gray")
    inputs = [*data, *(unlabeled or []), *([str(labels)] if labels else [])]
    out.check_destination(output, inputs)
    if report:
        out.check_report(report, inputs, output)
    from shallowfast.cli._models import make_classifier

    start, bars = time.perf_counter(), out.shows_bars()
    catalog = opt.open_data(detector.part_of(data, "train"), images, path_column, label_column)
    catalog = catalog.labelled(labels)
    if model is None and detector.suits(data, catalog):
        out.note("This gives a detector of defects. A classifier needs one folder per class.")
        model = "AnomalyDetector"
    model = model or "AutoClassifier"
    classifier = make_classifier(model, [f"effort={effort}"] * bool(effort) + (settings or []))
    pipeline = sf.ImagePipeline(classifier, pixels, crop, color, skip_bad=skip_bad, n_jobs=jobs)
    is_detector = detector.is_detector(pipeline)
    extra = opt.open_data(unlabeled, None, None, None) if unlabeled else None
    try:
        loaded = pipeline.set_params(verbose=bars).read(catalog, X_unlabeled=extra)
        sizes, summary = _class_sizes(loaded.catalog, is_detector)
        named = out.some_of([f"{name} ({sizes[name]:,})" for name in sorted(sizes)])
        if is_detector:
            named = f"{len(loaded.catalog):,} of {out.count(len(catalog), 'image')}"
        out.note(f"Training {out.one_line(classifier)} on {summary}: {named}")
        with progress("Fitting", None, bars):
            pipeline.fit(loaded)
        for path, cause in loaded.failures.items():
            out.note(f"Skipped {path}: {cause}")
        # The model may have refused some more images.
        sizes, summary = _class_sizes(loaded.catalog, is_detector)
    except sf.ImageFileError as error:
        failed = out.count(out.note_failures(error.causes.items()), "image")
        hint = "" if skip_bad else " --skip-bad leaves them out."
        raise ValueError(f"Nothing was trained. Mend or remove the {failed}.{hint}") from None
    opt.note_resizing(pipeline, loaded.n_resized)
    sf.save(pipeline.set_params(verbose=False), output)
    fitted, choices, validation = pipeline.estimator_, [], None
    if validates_itself := hasattr(fitted, "validation"):
        choices, validation = fitted.choices(), fitted.validation()
    elif holdout and not is_detector:
        try:
            with progress("Measuring accuracy", None, bars):
                validation = pipeline.validate(loaded, holdout)
        except ValueError as error:  # Such as more components than images are left.
            out.note(f"The model cannot be trained without the held-out images: {error}")
    seconds = time.perf_counter() - start

    facts: dict[str, Any] = {
        "path": str(output),
        "estimator": out.one_line(classifier),
        "n_images": sizes.total(),
        "n_resized": loaded.n_resized,
        "input": opt.describe_input(pipeline),
        "caveats": [*catalog.notes, *(validation.remarks() if validation else [])],
        "failures": loaded.failures,
        "seconds": seconds,
    }
    if as_json or report:
        with progress("Reviewing", None, bars):
            review = sf.review_training(pipeline, loaded, X_unlabeled=extra, validation=validation)
    if is_detector:
        facts |= detector.training_facts(fitted, loaded)
    else:
        method, figures = "cross-validation" if validates_itself else "hold-out", None
        if validation and validation.n_held_out:
            figures = validation.as_dict() | {"method": method}
        facts |= {
            "classes": pipeline.classes_.tolist(),
            "class_sizes": [sizes[name] for name in pipeline.classes_.tolist()],
            "choices": choices,
            "validation": figures,
        }
    if as_json:
        out.say_json(facts | {"review": review.as_dict()})
    else:
        out.say(f"Trained on {summary} in {duration(seconds)}")
        out.say(f"Input: {pipeline.preparation_.describe()}", *(f"Chose: {x}" for x in choices))
        if validation:
            out.say(*validation.lines("Estimated" if validates_itself else "Held-out"))
        if is_detector:
            out.say(*facts["report"], *(f"Set aside: {path}" for path in facts["suspects"]))
        out.say(f"Saved {output} ({out.size_text(output.stat().st_size)})")
    if report:
        sf.write_report(review, report)


def _class_sizes(catalog: "sf.Catalog", is_detector: bool) -> tuple[Counter, str]:
    sizes = Counter(catalog.require_labels().tolist())
    if is_detector:
        return sizes, out.count(sizes[1], "good part") + f" and {sizes[-1]:,} bad" * (-1 in sizes)
    return sizes, f"{out.count(sizes.total(), 'image')} of {out.count(len(sizes), 'class')}"


def _parse_size(text: str) -> int | tuple[int, int] | Literal["auto"] | None:
    if (text := text.lower()) in ("auto", "none"):
        return None if text == "none" else "auto"
    if match := re.fullmatch(r"(\d{1,9})(?:[x×,](\d{1,9}))?", text):
        return (int(match[1]), int(match[2])) if match[2] else int(match[1])
    raise typer.BadParameter("give a number such as 64, or 48x64, or none.", param_hint="--size")
