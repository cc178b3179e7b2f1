import json
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

import shallowfast as sf
from shallowfast._support.atomic import atomic_write
from shallowfast._support.progress import duration, write_above_bars
from shallowfast._support.text import csv_text
from shallowfast.cli import _detector as detector
from shallowfast.cli import _options as opt
from shallowfast.cli import _output as out
from shallowfast.cli._errors import SOME_IMAGES_FAILED

_COLUMNS = ("path", "label", "score", "status", "error")
_BOX_COLUMNS = ("left", "top", "right", "bottom")
_SUMMARY = {"review": "to review", "unknown": "unknown", "error": "failed"}


def predict(
    model: opt.Model,
    data: opt.Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")
    ] = None,
    reject_below: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Give lower scores the status 'review'.")
    ] = None,
    maps: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For a detector: write heat maps here.")
    ] = None,
    report: opt.Report = None,
    bom: Annotated[
        bool, typer.Option("--bom", help="Begin the CSV with the mark by which Excel knows UTF-8.")
    ] = False,
    scheduler: opt.Scheduler = None,
    images: opt.Images = None,
    path_column: opt.PathColumn = None,
    label_column: opt.LabelColumn = None,
    jobs: opt.Jobs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON lines, not CSV.")] = False,
) -> None:
    """Label images, and write the labels as CSV.

    The columns are path,label,score,status,error. The score is the label's probability if the model
    gives one, and otherwise its lead over the runner-up, where 0 is a tie. An image like none in
    training gets the status 'unknown' and no label. One that cannot be read gets the status
    'error', and the exit code is then 3.

    A detector's label is 'pass' or, with a score above 1, 'fail'. Its further columns
    left,top,right,bottom are the box around the worst spot.
    """
    if output:
        out.check_destination(output, [model, *data])
    if report:
        out.check_report(report, [model, *data], output)
    pipeline = opt.open_model(model, jobs)
    if is_detector := detector.is_detector(pipeline):
        data = detector.part_of(data, "test")
        if reject_below is not None:
            raise ValueError("--reject-below is for classifiers. A detector fails scores above 1.")
    elif maps:
        raise ValueError("--maps is for detectors. inspect --plot draws a classifier's evidence.")
    catalog = opt.open_data(data, images, path_column, label_column)
    if output is None and out.output_is_piped():  # The reader may write to the same terminal.
        pipeline.set_params(verbose=False)
    columns = _COLUMNS + _BOX_COLUMNS * is_detector
    header = "" if as_json else "\ufeff" * bom + csv_text([columns])
    start, n_resized, tally = time.perf_counter(), 0, Counter[str]()
    if is_detector:
        batches = detector.verdict_batches(pipeline, catalog, scheduler, maps)
    else:
        batches = _label_batches(pipeline, catalog, scheduler, reject_below)

    def written(write: Callable[[str], object]) -> Iterator["sf.Prediction"]:
        nonlocal header, n_resized
        for rows, resized in batches:
            lines = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
            write(header + ("".join(lines) if as_json else csv_text(rows)))
            out.note_failures(((row[0], row[4]) for row in rows if row[4]), tally["error"])
            tally.update(row[3] for row in rows)
            header, n_resized = "", n_resized + resized
            yield from (sf.Prediction(row[0], row[1], row[2], row[4]) for row in rows)

    with _writer(output) as write, closing(batches):
        if report:
            review = sf.review_predictions(
                pipeline, catalog, written(write), reject_below=reject_below
            )
        else:
            deque(written(write), maxlen=0)
        if tally["error"] == len(catalog) and output and output.exists():
            raise ValueError(f"No image could be used, so {output} is left as it was.")

    opt.note_resizing(pipeline, n_resized)
    others = "".join(f", {tally[x]:,} {words}" for x, words in _SUMMARY.items() if tally[x])
    if pipeline.verbose or others or reject_below is not None:
        done = out.count(tally["ok"] + tally["review"], "image")
        out.note(f"Labelled {done} in {duration(time.perf_counter() - start)}{others}.")
    if report:
        sf.write_report(review, report)
    if tally["error"]:
        raise typer.Exit(SOME_IMAGES_FAILED)


def _row(x: "sf.Prediction", threshold: float | None) -> tuple[str, object, object, str, object]:
    score, status = x.score and round(x.score, 6), x.status
    is_doubtful = status == "ok" and threshold is not None and (score or 0) < threshold
    return x.path, x.label, score, "review" if is_doubtful else status, x.error


def _label_batches(
    pipeline: "sf.ImagePipeline", catalog: "sf.Catalog", scheduler: str | None, limit: float | None
) -> Generator[tuple[list[tuple], int], None, None]:
    with closing(sf.predict_batches(pipeline, catalog, scheduler=scheduler)) as batches:
        for predictions, n_resized in batches:
            yield [_row(prediction, limit) for prediction in predictions], n_resized


@contextmanager
def _writer(output: Path | None) -> Iterator[Callable[[str], object]]:
    if output is not None:
        with atomic_write(output) as file:
            yield lambda text: file.write(text.encode())
    elif sys.stdout.isatty() and out.shows_bars():
        yield write_above_bars
    else:
        yield lambda text: out.write_output(text.encode())
