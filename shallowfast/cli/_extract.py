import time
from pathlib import Path
from typing import Annotated

import typer

import shallowfast as sf
from shallowfast._support.progress import duration
from shallowfast.cli import _options as opt
from shallowfast.cli._errors import SOME_IMAGES_FAILED
from shallowfast.cli._output import count, note, note_failures, say, say_json, size_text

_CONTENTS = {"sparse": "sparse features", "dense": "dense features", "codes": "codes"}


def extract(
    model: opt.Model,
    data: opt.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder for the shards.")
    ],
    codes: Annotated[
        bool, typer.Option("--codes", help="Write the hash codes rather than their histograms.")
    ] = False,
    shard_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Images per shard. By default, 64 MB.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say how much would be written, and stop.")
    ] = False,
    scheduler: opt.Scheduler = None,
    images: opt.Images = None,
    path_column: opt.PathColumn = None,
    label_column: opt.LabelColumn = None,
    jobs: opt.Jobs = None,
    as_json: opt.Json = False,
) -> None:
    """Write the images' features as shards that SciPy or NumPy read.

    An image that cannot be read keeps its row and is marked in its shard's CSV file, and the exit
    code is then 3. Run the same command again to do the missing, failed and changed rows.
    """
    pipeline = opt.open_model(model, jobs)
    catalog = opt.open_data(data, images, path_column, label_column)
    work = sf.Extraction(pipeline, catalog, output, codes=codes, shard_size=shard_size)
    n_left, n_bytes = work.n_images_left, work.n_bytes_left
    if n_left < work.n_images:
        note(f"Resuming: {work.n_images - n_left:,} of {work.n_images:,} images are done.")
    if n_left:
        contents = f"{'×'.join(f'{x:,}' for x in work.row_shape)} {_CONTENTS[work.kind]}"
        verb = "Would write" if dry_run else "Writing"
        note(f"{verb} about {size_text(n_bytes)}: {contents} for each of {count(n_left, 'image')}.")
    start = time.perf_counter()
    failures = {} if dry_run else work.run(scheduler)
    opt.note_resizing(pipeline, work.n_resized)
    note_failures(failures.items())
    if as_json:
        keys = "kind", "row_shape", "n_images", "n_images_left"
        report = {"path": str(output), "n_shards": len(work.shards), "estimated_bytes": n_bytes}
        say_json(report | {key: getattr(work, key) for key in keys} | {"failures": failures})
    elif not dry_run:
        size = size_text(sum(shard.stat().st_size for shard in work.shards))
        say(
            f"{output} holds {count(work.n_images, 'row')} in {count(len(work.shards), 'shard')} "
            f"({size}), after {duration(time.perf_counter() - start)}"
            + (f"; {len(failures):,} failed" if failures else "")
        )
    if failures:
        raise typer.Exit(SOME_IMAGES_FAILED)
