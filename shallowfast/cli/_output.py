"""Results go to standard output, and remarks to standard error."""

import json
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shallowfast._support.progress import write_above_bars
from shallowfast._support.text import printable

_MOST_NAMED = 20


def note(text: str) -> None:
    write_above_bars(printable(text) + "\n")


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def say_json(report: Any) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def say_table(rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Print columns: the first ``left`` flush left, and the others flush right."""
    from rich.cells import cell_len

    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        pairs = enumerate(zip(row, gaps, strict=True))
        say("  ".join(cell + gap if i < left else gap + cell for i, (cell, gap) in pairs).rstrip())


def shows_bars() -> bool:
    return sys.stderr.isatty()


def output_is_piped() -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return False


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def size_text(n_bytes: float) -> str:
    power = min((len(str(int(n_bytes))) - 1) // 3, 4)
    value = n_bytes / 1000**power
    return f"{value:.{int(power > 0 and value < 10)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def one_line(estimator: Any) -> str:
    return " ".join(repr(estimator).split())


def note_failures(causes: Iterable[tuple[str, str]], already: int = 0) -> int:
    """Name the first few images that failed, and return how many have, with those ``already``."""
    for path, cause in causes:
        if (already := already + 1) <= _MOST_NAMED:
            note(f"Cannot use {path}: {cause}")
    return already


def check_destination(path: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse, before the work, a file that cannot be written or that is also an input."""
    from shallowfast.io import array_file

    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: {path.parent} is not a folder that can be written.")
    files = (array_file(str(x)) or x for x in inputs)
    if path.exists() and any(os.path.exists(x) and path.samefile(x) for x in files):
        raise ValueError(f"{path} is also an input. Write to another file.")
