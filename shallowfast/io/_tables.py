"""Reading a CSV file of paths and labels, as a spreadsheet saves it."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shallowfast._support.text import from_cell
from shallowfast.io._decoding import EXTENSIONS
from shallowfast.io._folders import Entry, as_label, extension

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 50
# For each column, the better names first.
_NAMES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image"),
    "label": ("label", "labels", "class", "classname", "category"),
    "group": ("group", "groups"),
}


class _Layout(NamedTuple):
    delimiter: str
    first_line: int
    header: list[str]  # empty if there is none
    columns: dict[str, int]


def read_table(path: str) -> Iterator[Entry]:
    """Yield each row. Relative paths start from the table's folder."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            head = list(itertools.islice(file, _MOST_LINES_ABOVE_HEADER))
            layout = _find_layout(path, head)
            yield from _entries(path, itertools.chain(head[layout.first_line :], file), layout)
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV: {error}.") from None


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def _find_layout(path: str, head: list[str]) -> _Layout:
    """Find the header: the last line that names a path column above the first image."""
    layout = None
    for number, line in enumerate(head):
        splits = [(x, next(_rows([line], x), [])) for x in _DELIMITERS]
        splits.sort(key=lambda split: -len(split[1]))
        for delimiter, cells in splits:
            if any(extension(cell) in EXTENSIONS for cell in cells):
                if layout is not None:
                    return layout
                if number == 0 and len(cells) <= 2 and extension(cells[0]) in EXTENSIONS:
                    return _Layout(delimiter, 0, [], {"path": 0, "label": 1})
            elif "path" in (columns := _named_columns(path, cells)):
                if layout is None or len(columns) > len(layout.columns):
                    layout = _Layout(delimiter, number + 1, cells, columns)
                break
    if layout is None:
        raise ValueError(
            f"{path} has no column named path. Its header should be path,label or path,label,group."
        )
    return layout


def _named_columns(path: str, cells: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    columns = {}
    for column, known in _NAMES.items():
        if name := next((name for name in known if name in names), None):
            if names.count(name) > 1:
                raise ValueError(f"{path} has two columns named {name}. Keep one.")
            columns[column] = names.index(name)
    return columns


def _entries(path: str, lines: Iterable[str], layout: _Layout) -> Iterator[Entry]:
    folder, width = os.path.dirname(path), len(layout.header) or 2
    spellings: dict[str, str] = {}
    for number, cells in enumerate(_rows(lines, layout.delimiter), layout.first_line + 1):
        if not any(cells) or cells == layout.header:
            continue
        if any(cells[width:]):
            raise ValueError(
                f"Row {number} of {path} has more than {width} cell(s). Put quotes around a "
                f"cell that holds {layout.delimiter!r}."
            )
        cells += [""] * width
        name, label, group = (
            from_cell(cells[layout.columns[x]]) if x in layout.columns else "" for x in _NAMES
        )
        if not name:
            raise ValueError(f"Row {number} of {path} has no path. Fill it in or delete the row.")
        if "\n" in name + label + group:
            raise ValueError(f"Row {number} of {path} has a line break or an unclosed quote.")
        label = as_label(label) or ""
        if (first := spellings.setdefault(_loosely(label), label)) != label:
            raise ValueError(
                f"Row {number} of {path} has the label {label}, and an earlier row has {first}. "
                "Spell one class one way, and give two classes names that differ more."
            )
        yield os.path.join(folder, name.replace("\\", "/")), label or None, as_label(group)


def _loosely(label: str) -> str:
    """Drop what typing varies. Single letters stay, as a and A are classes of an alphabet."""
    if len(label) < 2:
        return label
    return " ".join(unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split())
