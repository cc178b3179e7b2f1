"""The arguments that several commands share, and opening what they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shallowfast.cli._output import count, note, shows_bars

if TYPE_CHECKING:
    from shallowfast.io import Catalog
    from shallowfast.pipeline import ImagePipeline

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file from train or from shallowfast.save.")
]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="Folders, image files, CSV, .npy or .npz.")
]
Labels = Annotated[
    Path | None, typer.Option(metavar="FILE.npy", help="The labels, if DATA has none of its own.")
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="Cores to use. The default is all."),
]
Json = Annotated[bool, typer.Option("--json", help="Write JSON to standard output.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files."),
]


def open_model(path: Path, jobs: int | None) -> "ImagePipeline":
    from shallowfast.pipeline import ImagePipeline
    from shallowfast.saving import load

    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a model. The model comes before the images.")
    return ImagePipeline.from_fitted(load(path)).set_params(n_jobs=jobs, verbose=shows_bars())


def open_data(sources: list[str]) -> "Catalog":
    from shallowfast.io import list_images

    catalog = list_images(sources, warn=False)
    for remark in catalog.notes:
        note(remark)
    return catalog


def note_resizing(model: "ImagePipeline", n_resized: int) -> None:
    if n_resized:
        note(f"Resized {count(n_resized, 'image')} to {model._preparation.describe_size()}.")
