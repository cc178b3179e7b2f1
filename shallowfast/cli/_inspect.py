from pathlib import Path
from typing import Annotated

import typer

import shallowfast as sf
from shallowfast.cli import _options as opt
from shallowfast.cli._detector import is_detector
from shallowfast.cli._output import one_line, say_json, say_table, size_text, some_of, write_picture


def inspect(
    model: opt.Model,
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA", help="Images to draw with, for --plot.")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--plot", "-o", metavar="FOLDER", help="Write pictures to this folder."),
    ] = None,
    images: opt.Images = None,
    path_column: opt.PathColumn = None,
    label_column: opt.LabelColumn = None,
    as_json: opt.Json = False,
) -> None:
    """Describe a saved model, and draw what it has learned.

    --plot draws the filters. With DATA it adds the first image's codes, saliency and evidence for
    its class, and for labelled images a scatter of their features. For a detector it draws the
    scores of the training images, and the first image's heat map.
    """
    if data and folder is None:
        raise typer.BadParameter("DATA is only used for pictures.", param_hint="--plot")
    pipeline, header = opt.open_model(model, None), sf.describe(model)
    classes = pipeline.classes_.tolist() if hasattr(pipeline, "classes_") else []
    pictures = []
    if folder:
        catalog = opt.open_data(data, images, path_column, label_column) if data else None
        for name, figure in sf.plot.overview(pipeline, catalog):
            folder.mkdir(parents=True, exist_ok=True)
            pictures.append(folder / f"{name}.png")
            write_picture(figure, pictures[-1])
        if not pictures:
            raise ValueError("This model has no filters to draw. Add labelled images.")
    estimator, n_bytes = pipeline.estimator_, model.stat().st_size
    report = estimator.report().splitlines() if hasattr(estimator, "report") else []
    if as_json:
        facts = {
            "estimator": one_line(estimator),
            "report": report,
            "classes": classes,
            "input": opt.describe_input(pipeline),
            "bytes": n_bytes,
            "format_version": header["format_version"],
            "release": header["release"],
            "pictures": list(map(str, pictures)),
        }
        return say_json(facts)
    names = f"{len(classes):,}: {some_of(classes)}"
    no_classes = "pass, fail" if is_detector(pipeline) else "none: it only extracts features"
    saved = f"format {header['format_version']}, saved by shallowfast {header['release']}"
    rows = [
        ("Model", one_line(estimator)),
        *(("", line) for line in report),
        ("Classes", names if classes else no_classes),
        ("Input", pipeline.preparation_.describe()),
        ("File", f"{size_text(n_bytes)}, {saved}"),
        *(("Picture", str(path)) for path in pictures),
    ]
    say_table(rows, left=2)
