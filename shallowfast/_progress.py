"""The progress bar behind every estimator's ``verbose``."""

import contextlib
from collections.abc import Callable, Iterator

Advance = Callable[[float], None]

_SILENT: contextlib.AbstractContextManager[Advance] = contextlib.nullcontext(lambda amount: None)


def progress(
    label: str, total: float | None, verbose: bool
) -> contextlib.AbstractContextManager[Advance]:
    """Give a function that advances a bar on standard error, or does nothing if not verbose."""
    return _bar(label, total) if verbose else _SILENT


@contextlib.contextmanager
def _bar(label: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
        bar.update(task, total=1, completed=1)
