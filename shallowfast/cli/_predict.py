import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from shallowfast._support.atomic import atomic_write
from shallowfast._support.progress import duration, write_above_bars
from shallowfast._support.text import csv_text
from shallowfast.cli._errors import SOME_IMAGES_FAILED
from shallowfast.cli._options import (
    Data,
    Jobs,
    Model,
    Scheduler,
    note_resizing,
    open_data,
    open_model,
)
from shallowfast.cli._output import (
    check_destination,
    count,
    note,
    note_failures,
    output_is_piped,
    shows_bars,
)

_COLUMNS = ("path", "label", "score", "status", "error")


def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
    ] = None,
    reject_below: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="Give rows with a lower score the status 'review'."),
    ] = None,
    scheduler: Scheduler = None,
    jobs: Jobs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON lines, not CSV.")] = False,
) -> None:
    """Label images, and write the labels as CSV.

    The columns are path,label,score,status,error. The score is the label's probability if the model
    gives one, and otherwise its lead over the runner-up, where 0 is a tie. An image that cannot be
    read gets the status 'error', and the exit code is then 3.
    """
    if output:
        check_destination(output, [model, *data])
    from shallowfast.pipeline import predict_batches

    pipeline, catalog = open_model(model, jobs), open_data(data)
    if output is None and output_is_piped():  # The reader may write to the same terminal.
        pipeline.set_params(verbose=False)
    start, header = time.perf_counter(), "" if as_json else csv_text([_COLUMNS])
    n_failed = n_doubtful = n_resized = 0
    with (
        _writer(output) as write,
        closing(predict_batches(pipeline, catalog, scheduler)) as batches,
    ):
        for predictions, resized in batches:
            rows = [_row(*prediction, reject_below) for prediction in predictions]
            write(header + (_json_lines(rows) if as_json else csv_text(rows)))
            header = ""
            n_failed = note_failures(((x.path, x.error) for x in predictions if x.error), n_failed)
            n_doubtful += sum(row[3] == "review" for row in rows)
            n_resized += resized

    note_resizing(pipeline, n_resized)
    if pipeline.verbose or n_failed or reject_below is not None:
        done = count(len(catalog) - n_failed, "image")
        doubtful = "" if reject_below is None else f", {n_doubtful:,} to review"
        failed = f"; {n_failed:,} failed" if n_failed else ""
        note(f"Labelled {done} in {duration(time.perf_counter() - start)}{doubtful}{failed}.")
    if n_failed:
        raise typer.Exit(SOME_IMAGES_FAILED)


def _row(
    path: str, label: Any, score: float | None, error: str | None, threshold: float | None
) -> tuple[Any, ...]:
    if score is None:
        return path, None, None, "error", error
    score = round(score, 6)
    return path, label, score, "ok" if threshold is None or score >= threshold else "review", None


def _json_lines(rows: list[tuple[Any, ...]]) -> str:
    return "".join(json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows)


@contextmanager
def _writer(output: Path | None) -> Iterator[Callable[[str], object]]:
    def to_standard_output(text: str) -> None:
        data = text.encode()
        while data:  # Unbuffered, a write can stop short.
            data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.buffer.flush()

    if output is not None:
        with atomic_write(output) as file:
            yield lambda text: file.write(text.encode())
    else:
        yield write_above_bars if sys.stdout.isatty() and shows_bars() else to_standard_output
