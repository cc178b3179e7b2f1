"""The arguments that several commands share, and opening what they name."""

from pathlib import Path
from typing import Annotated

import typer

import shallowfast as sf
from shallowfast.cli._output import count, note, shows_bars

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file from train or from shallowfast.save.")
]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="Folders, image files, CSV, .npy or .npz.")
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE.npy", help="The labels, if DATA has none of its own.")
]
Images = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where a table's images are.")]
PathColumn = Annotated[str | None, typer.Option(metavar="NAME", help="A table's column of files.")]
LabelColumn = Annotated[str | None, typer.Option(metavar="NAME", help="Its column of labels.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help="Cores. The default is all.")
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON to standard output.")]
Report = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Write a page of the images to look at, or FILE.json."),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files."),
]


def open_model(path: Path, jobs: int | None) -> "sf.ImagePipeline":
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a model. The model comes before the images.")
    return sf.ImagePipeline.from_fitted(sf.load(path)).set_params(n_jobs=jobs, verbose=shows_bars())


def open_data(
    sources: list[str], images: Path | None, path_column: str | None, label_column: str | None
) -> "sf.Catalog":
    catalog = sf.list_images(
        sources, images=images, path_column=path_column, label_column=label_column, warn=False
    )
    for remark in catalog.notes:
        note(remark)
    return catalog


def note_resizing(model: "sf.ImagePipeline", n_resized: int) -> None:
    if n_resized:
        note(f"Resized {count(n_resized, 'image')} to {model.preparation_.describe_size()}.")


def describe_input(model: "sf.ImagePipeline") -> dict[str, object]:
    return {"size": model.size_, "crop": model.crop_, "color": model.color_, "white": model.white_}
