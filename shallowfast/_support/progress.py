"""The progress bar behind every estimator's ``verbose``."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

Advance = Callable[[float], None]

_SILENT: contextlib.AbstractContextManager[Advance] = contextlib.nullcontext(lambda amount: None)

# Holds the display that is on screen, so that inner steps add their bars to it.
_shown = threading.local()


def progress(
    label: str, total: float | None, verbose: bool, unit: str = ""
) -> contextlib.AbstractContextManager[Advance]:
    """Give a function that advances a bar on standard error, or does nothing if not verbose.

    With a ``unit``, the bar shows a rate and the time left.
    """
    return _bar(label, total, unit) if verbose else _SILENT


def write_above_bars(text: str) -> None:
    """Write whole lines to standard error without tearing a bar."""
    if display := getattr(_shown, "display", None):
        display.console.out(text, end="", highlight=False)
    else:
        sys.stderr.write(text)
        sys.stderr.flush()


@contextlib.contextmanager
def _bar(label: str, total: float | None, unit: str) -> Iterator[Advance]:
    if outer := getattr(_shown, "display", None):
        task = outer.add_task(f"  {label}", total=total, unit=unit)
        try:
            yield lambda amount: outer.advance(task, amount)
        finally:
            outer.remove_task(task)
        return
    with _make_display() as display:
        _shown.display = display
        try:
            task = display.add_task(label, total=total, unit=unit)
            yield lambda amount: display.advance(task, amount)
            display.update(task, total=total or 1, completed=total or 1)
        finally:
            _shown.display = None


def _make_display() -> Any:
    from rich.console import Console
    from rich.progress import Progress, ProgressColumn, Task, TimeElapsedColumn
    from rich.text import Text

    class RateColumn(ProgressColumn):
        def render(self, task: Task) -> Text:
            if not (task.fields["unit"] and task.completed and task.elapsed):
                return Text()
            rate = task.completed / (task.finished_time or task.elapsed)
            left = f", {duration(task.time_remaining)} left" if task.time_remaining else ""
            return Text(f"{rate:,.{int(rate < 10)}f} {task.fields['unit']}/s{left}")

    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn(), RateColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
