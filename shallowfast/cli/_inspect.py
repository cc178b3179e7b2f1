from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from shallowfast.cli._options import Json, Model, open_data, open_model
from shallowfast.cli._output import one_line, say_json, say_table, size_text
from shallowfast.cli._pictures import write_pictures

_MOST_NAMED_CLASSES = 20


def inspect(
    model: Model,
    data: Annotated[
        list[str] | None,
        typer.Argument(metavar="DATA", help="Images to draw with, for --plot."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--plot", "-o", metavar="FOLDER", help="Write pictures to this folder."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Describe a saved model, and draw what it has learned.

    --plot draws the filters. With DATA it adds the first image's codes, saliency and evidence for
    its class, and for labelled images a scatter of their features.
    """
    if data and folder is None:
        raise typer.BadParameter("DATA is only used for pictures.", param_hint="--plot")
    from shallowfast.saving import describe

    pipeline, header = open_model(model, None), describe(model)
    classes = pipeline.classes_.tolist() if hasattr(pipeline, "classes_") else []
    pictures = write_pictures(pipeline, open_data(data) if data else None, folder) if folder else []
    n_bytes = model.stat().st_size
    report = getattr(pipeline.estimator_, "report", str)().splitlines()
    if as_json:
        say_json(
            {
                "estimator": one_line(pipeline.estimator_),
                "report": report,
                "classes": classes,
                "input": asdict(pipeline._preparation),
                "bytes": n_bytes,
                "format_version": header["format_version"],
                "release": header["release"],
                "pictures": list(map(str, pictures)),
            }
        )
        return
    more = ", …" if len(classes) > _MOST_NAMED_CLASSES else ""
    names = ", ".join(map(str, classes[:_MOST_NAMED_CLASSES])) + more
    saved = f"format {header['format_version']}, saved by shallowfast {header['release']}"
    rows = [
        ("Model", one_line(pipeline.estimator_)),
        *(("", line) for line in report),
        ("Classes", f"{len(classes):,}: {names}" if classes else "none: it only extracts features"),
        ("Input", pipeline._preparation.describe()),
        ("File", f"{size_text(n_bytes)}, {saved}"),
        *(("Picture", str(path)) for path in pictures),
    ]
    say_table(rows, left=2)
