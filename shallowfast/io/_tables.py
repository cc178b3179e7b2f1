"""Reading a table of images and labels, as spreadsheets, programs and people save it.

The cells that name files show the separator, the column of paths and the first row of data.
"""

import csv
import functools
import itertools
import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shallowfast._support.text import from_cell
from shallowfast.io._catalog import Catalog, as_column
from shallowfast.io._folders import Notes, composed, find_images, is_image_name

_SEPARATORS = ",;\t| "
_SAMPLED_LINES = 100
# For each column, the better names first.
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image")
_LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target")
_GROUP_NAMES = ("group", "groups")
_NO_LABEL, _NO_GROUP = ("", "#N/A"), ("", "#N/A", "NA", "N/A", "NaN", "nan")

Row = list[str]


class TableOptions(NamedTuple):
    images: str | None
    path_column: str | int | None
    label_column: str | int | None


def read_table(path: str, options: TableOptions, notes: Notes) -> Catalog:
    """List every row's image, or say which row or column is unclear."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    # Columns of encoded masks pass the default limit.
    csv.field_size_limit(max(csv.field_size_limit(), min(sum(map(len, lines)), 2**31 - 1)))
    files = _Files(path, options.images)
    try:
        separator = _separator(lines[:_SAMPLED_LINES], files)
        if not (rows := dict(_records(lines, separator, files))):
            raise ValueError("It is empty.")
        header, rows = _header_and_rows(rows, files, options)
        columns = _columns(header, rows, separator)
        paths = _path_column(header, columns, files, options.path_column)
        for number, name in zip(rows, columns[paths], strict=True):
            if not name:
                raise ValueError(f"Row {number} has no path. Fill it in or delete the row.")
        found = files.locate(columns[paths], notes)
        group = _named(header, _GROUP_NAMES)
        labels, problem = _labels(header, columns, (paths, group), options.label_column)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    groups = [] if group is None else columns[group]
    for row, *cells in itertools.zip_longest(map(str, rows), found, labels, groups, fillvalue=""):
        if re.search("[\r\n]", "".join(cells)):
            raise ValueError(f"{path}: Row {row} has a line break or an unclosed quote.")
    return Catalog(
        found,
        found,
        as_column([None if x in _NO_LABEL else composed(x) for x in labels]),
        as_column([None if x in _NO_GROUP else composed(x) for x in groups]),
        label_problem=problem and f"{path}: {problem}",
    )


class _Files:
    """The files that a table's cells may name."""

    def __init__(self, table: str, images: str | None) -> None:
        self.table, self.folder = table, images or os.path.dirname(table)
        if images:
            os.stat(images)
        self.starts = [self.folder] if images else [self.folder, ""]  # "" is the working folder.
        self.searches = False  # Walking the folder is slow, so paths that work do without.

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The images under the folder, by their name with and without its extension."""
        index = defaultdict(list)
        for parts, names in find_images(self.folder or ".", {}).items():
            for name in names:
                for key in map(composed, (name, name.rpartition(".")[0])):
                    index[key].append("/".join((*parts, name)))
        return index

    def _search(self, cell: str) -> list[tuple[str, str]]:
        """Return the starting folder and the path of each image that ends as the cell does."""
        *parents, name = composed(cell.replace("\\", "/")).removeprefix("./").split("/")
        found = []  # A spreadsheet may have turned the id 12 into 12.0.
        for path in self._by_name.get(name) or self._by_name.get(name.removesuffix(".0"), []):
            folders = composed(path).split("/")[:-1]
            start = len(folders) - len(parents)
            if folders[start:] == parents:
                found.append(("/".join(folders[:start]), os.path.join(self.folder, path)))
        return found

    def has(self, cell: str) -> bool:
        if self.searches:
            return bool(self._search(cell))
        return any(os.path.isfile(_join(start, cell)) for start in self.starts)

    def could_have(self, cell: str) -> bool:
        return is_image_name(cell) or self.has(cell)

    def locate(self, cells: list[str], notes: Notes) -> list[str]:
        """Return a path for each cell. All start in one folder, unless no name occurs twice."""
        for start in self.starts:
            paths = [_join(start, cell) for cell in cells]
            if any(map(os.path.isfile, paths)):
                for row, cell in enumerate(cells):
                    if not ((cell.isascii() and is_image_name(cell)) or os.path.isfile(paths[row])):
                        paths[row] = self._only(cell, {""}) or paths[row]
                return paths
        matches = [{start for start, _ in self._search(cell)} for cell in cells]
        counts = Counter(itertools.chain(*matches))
        starts = set(counts)
        if any(len(x) > 1 for x in matches):
            words = set(_words(os.path.basename(self.table))[:-1]) & {
                "train",
                "test",
                "val",
                "valid",
            }
            starts = {x for x in counts if words & set(_words(x))}
            starts = starts or {x for x in counts if counts[x] == len(cells)}
            if len(starts) != 1:
                raise ValueError(
                    f"Its names fit files in {', '.join(x or '.' for x in sorted(counts)[:5])}. "
                    "Choose the folder with --images (images= in Python)."
                )
        if starts - {""}:
            where = os.path.join(self.folder, os.path.commonpath(starts))
            notes[f"Found the images of {self.table} under {where or '.'}."] = False
        return [self._only(cell, starts) or _join(self.folder, cell) for cell in cells]

    def _only(self, cell: str, starts: set[str]) -> str | None:
        paths = [path for start, path in self._search(cell) if start in starts]
        if len(paths) > 1:
            raise ValueError(f"{cell} fits both {paths[0]} and {paths[1]}. Add the extension.")
        return paths[0] if paths else None


def _join(folder: str, cell: str) -> str:
    return os.path.join(folder, cell.replace("\\", "/"))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _key(name: str) -> str:
    return "".join(_words(name))


def _cells(row: Iterable[str]) -> Row:
    return [from_cell(cell.strip()) for cell in row]


def _separator(lines: list[str], files: _Files) -> str:
    """Return the separator that leaves the most names of files whole."""
    cells = {}
    for separator in _SEPARATORS:  # Line by line, so that an open quote hides nothing.
        rows = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in lines)
        cells[separator] = [cell for row in rows for cell in _cells(row) if cell]
    files.searches = not any(map(files.has, set(itertools.chain(*cells.values()))))

    def merit(separator: str) -> tuple[int, int, int]:
        own = set(cells[separator])
        n_names = sum(_key(cell) in _PATH_NAMES + _LABEL_NAMES for cell in own)
        return sum(map(files.has, own)), sum(map(is_image_name, own)), n_names

    return max(_SEPARATORS, key=merit)


def _records(lines: list[str], separator: str, files: _Files) -> Iterator[tuple[int, Row]]:
    """Yield the rows that are not blank, with their numbers."""
    reader, end = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for number, row in enumerate(map(_cells, reader), 1):
        start, end = end, reader.line_num
        if end - start > 1:  # a cell with line breaks, or a quote that has swallowed other rows
            inside = (x for cell in row if re.search("[\r\n]", cell) for x in cell.splitlines())
            pieces = (x.strip('" ') for line in inside for x in line.split(separator))
            if "".join(lines[start:end]).count('"') % 2 or any(map(files.could_have, pieces)):
                raise ValueError(f"Row {number} has an unclosed quote.")
        if any(row):
            yield number, row


def _header_and_rows(
    rows: dict[int, Row], files: _Files, options: TableOptions
) -> tuple[Row, dict[int, Row]]:
    """Return the header, which may be empty, and the rows without titles and repeated headers."""
    asked = (_key(x) for x in options[1:] if isinstance(x, str) and not x.isdigit())
    known = {*_PATH_NAMES, *_LABEL_NAMES, *_GROUP_NAMES, "id", *asked}
    head = list(itertools.islice(rows.values(), _SAMPLED_LINES))
    cells = {(i, x) for row in head for i, x in enumerate(row) if _key(x) not in known}
    names = {(i, x) for i, x in cells if files.could_have(x)}
    column = statistics.mode(sorted(i for i, _ in names) or [0])
    # The header is among the rows above the first file. A title has fewer cells than a row.
    n_above = next((n for n, x in enumerate(head) if (column, _cell(x, column)) in names), None)
    min_cells = 1 if n_above is None else min(2, sum(map(bool, head[n_above])))

    def merit(n: int) -> tuple[bool, int, bool]:
        n_known, is_full = (
            sum(_key(x) in known for x in head[n]),
            sum(map(bool, head[n])) >= min_cells,
        )
        return is_full and n_known > 0, n_known, is_full

    start = max(range(len(head[:n_above])), key=merit, default=0)
    header = head[start]
    if n_above == 0 or not any(merit(start)):
        start, header = n_above or 0, []
    elif not merit(start)[1]:
        # No name is known, so it may be the row of a missing file, which must be reported.
        below = {x for row in head[start:] if row != header for x in enumerate(row) if x[1]}
        if below & set(enumerate(header)) or re.search(r"[\d./\\]", _cell(header, column)):
            header = []
    return header, {n: row for n, row in list(rows.items())[start:] if row != header}


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _columns(header: Row, rows: dict[int, Row], separator: str) -> list[list[str]]:
    first = next(iter(rows.values()), [])
    width = len(header) or max(2, *(i + 1 for i, cell in enumerate(first) if cell), 0)
    for number, row in rows.items():
        if any(row[width:]):
            raise ValueError(
                f"Row {number} has more than {width} cell(s). Put quotes around a cell that holds "
                f"{separator!r}."
            )
    return [[_cell(row, column) for row in rows.values()] for column in range(width)]


def _named(header: Row, names: Iterable[str]) -> int | None:
    keys = list(map(_key, header))
    name = next((name for name in names if name in keys), None)
    if keys.count(name or "?") > 1:
        raise ValueError(f"It has two columns named {name}. Keep one.")
    return None if name is None else keys.index(name)


def _chosen(header: Row, width: int, asked: str | int, kind: str) -> int:
    column = None
    if isinstance(asked, str):
        column = header.index(asked) if header.count(asked) == 1 else _named(header, [_key(asked)])
    if column is None and str(asked).isdigit() and 1 <= int(asked) <= width:
        column = int(asked) - 1
    if column is None:
        raise ValueError(f"It has no column {asked}. {_choose(header, width, kind)}")
    return column


def _choose(header: Row, width: int, kind: str) -> str:
    names = ", ".join(filter(None, header)) or f"the columns 1 to {width}"
    return f"Choose among {names} with --{kind}-column ({kind}_column= in Python)."


def _path_column(header: Row, columns: list[Row], files: _Files, asked: str | int | None) -> int:
    if asked is not None:
        return _chosen(header, len(columns), asked, "path")
    if (column := _named(header, _PATH_NAMES)) is not None:
        return column
    samples = [set(cells[:_SAMPLED_LINES]) for cells in columns]
    counts = [sum(map(files.could_have, cells)) for cells in samples]
    # Labels and row numbers may happen to be the names of files too.
    found = [i for i, count in enumerate(counts) if count > 0.75 * max(counts)]
    found = [i for i in found if any(map(is_image_name, samples[i]))] or found
    found = [i for i in found if _key(_cell(header, i)) not in ("", *_LABEL_NAMES)] or found
    if len(found) != 1:
        cause = "Several columns name" if found else "No column names"
        raise ValueError(
            f"{cause} images under {files.folder or '.'}. {_choose(header, len(columns), 'path')} "
            "If the images are elsewhere, give their folder with --images (images=)."
        )
    return found[0]


def _labels(
    header: Row, columns: list[Row], taken: tuple[int | None, ...], asked: str | int | None
) -> tuple[list[str], str | None]:
    """Return the labels, or none and the reason."""
    if asked is not None:
        return columns[_chosen(header, len(columns), asked, "label")], None
    if (column := _named(header, _LABEL_NAMES)) is not None:
        return columns[column], None
    others = [i for i, x in enumerate(columns) if i not in taken and any(x)]
    others = [i for i in others if not header or header[i]]  # not the row numbers of a data frame
    if len(others) <= 1:
        return (columns[others[0]] if others else []), None
    if header and all(set(columns[i]) <= {"0", "1", "0.0", "1.0", ""} for i in others):
        rows = zip(*(columns[i] for i in others), strict=True)
        marked = [
            [header[i] for i, x in zip(others, row, strict=True) if x[:1] == "1"] for row in rows
        ]
        if max(map(len, marked)) <= 1:
            return ["".join(names) for names in marked], None
    return [], f"No one column holds the labels. {_choose(header, len(columns), 'label')}"
