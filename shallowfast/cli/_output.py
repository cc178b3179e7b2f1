"""Results go to standard output, and remarks to standard error."""

import errno
import json
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shallowfast._support.atomic import atomic_write
from shallowfast._support.progress import write_above_bars
from shallowfast._support.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_NAMED = 20


def note(text: str) -> None:
    write_above_bars(printable(text) + "\n")


def write_output(data: bytes) -> None:
    try:
        while data:  # Unbuffered, a write can stop short.
            data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        # Windows reports a pipe whose reader has gone as an invalid argument.
        raise BrokenPipeError if error.errno == errno.EINVAL else error from None


def say(*lines: str) -> None:
    text = "".join(printable(line) + os.linesep for line in lines)
    write_output(text.encode(sys.stdout.encoding, "backslashreplace"))


def say_json(report: object) -> None:
    say(*json.dumps(report, indent=2, allow_nan=False).splitlines())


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


def some_of(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:_MAX_NAMED])) + ", …" * (len(names) > _MAX_NAMED)


def one_line(estimator: object) -> str:
    return " ".join(repr(estimator).split())


def note_failures(causes: Iterable[tuple[str, str]], already: int = 0) -> int:
    """Name the first few images that failed, and return how many have, with those ``already``."""
    for path, cause in causes:
        if (already := already + 1) <= _MAX_NAMED:
            note(f"Cannot use {path}: {cause}")
    return already


def check_destination(path: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse, before the work, a file that cannot be written or that is also an input."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: {path.parent} is not a folder that can be written.")
    if path.is_file():
        files = (x for name in map(str, inputs) for x in (name, name.rpartition(":")[0]))  # a.npz:X
        if any(os.path.exists(x) and path.samefile(x) for x in files):
            raise ValueError(f"{path} is also an input. Write to another file.")
        path.open("ab").close()  # It may be write-protected or, on Windows, open in a spreadsheet.


def check_report(path: Path, inputs: Iterable[str | Path], output: Path | None) -> None:
    """Refuse, before the work, a report that cannot be written or would replace another file."""
    if path.suffix.lower() not in (".html", ".htm", ".json"):
        raise ValueError(f"The name of a report ends in .html or .json, and {path} does not.")
    if output and path.resolve() == output.resolve():
        raise ValueError(f"{path} is also the output. Write the report to another file.")
    check_destination(path, inputs)


def write_picture(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower() or "png")
