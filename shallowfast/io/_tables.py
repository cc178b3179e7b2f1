"""Reading a table of images and labels, as spreadsheets, programs and people save it.

The cells that name files show the separator, the column of paths and the first row of data.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shallowfast._support.text import from_cell
from shallowfast.io._catalog import Catalog, as_column
from shallowfast.io._folders import Notes, composed, is_image_name
from shallowfast.io._lookup import CHOOSE_FOLDER, Files

_SEPARATORS = ",;\t| "
_SAMPLED_LINES = 100
# For each column, the better names first.
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "imagefile", "image")
_LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target")
_GROUP_NAMES = ("group", "groups")
_OTHER_NAMES = ("id", "imageid", "img", "name", "photo", "picture")
_GAPS = {"", "#N/A", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL"}  # NA may be a class's initials.
_MARKS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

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
    files = Files(path, options.images)
    try:
        separator = _separator(lines[:_SAMPLED_LINES], files)
        if not (rows := dict(_records(lines, separator, files))):
            raise ValueError("It is empty.")
        header, rows = _header_and_rows(rows, files, options)
        columns = _columns(header, rows, separator)
        paths = _path_column(header, columns, files, options.path_column)
        if separator == " " and paths and len(columns) > 2 and not (header or options.path_column):
            raise ValueError("Put quotes around names that hold spaces, or pass --path-column.")
        if "" in columns[paths]:
            number = list(rows)[columns[paths].index("")]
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
        as_column([None if x in _GAPS else composed(x) for x in labels]),
        as_column([None if x in _GAPS or x == "NA" else composed(x) for x in groups]),
        label_problem=problem and f"{path}: {problem}",
    )


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _cells(row: Iterable[str]) -> Row:
    return [from_cell(cell.strip()) for cell in row]


def _separator(lines: list[str], files: Files) -> str:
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


def _records(lines: list[str], separator: str, files: Files) -> Iterator[tuple[int, Row]]:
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
    rows: dict[int, Row], files: Files, options: TableOptions
) -> tuple[Row, dict[int, Row]]:
    """Return the header, which may be empty, and the rows without titles and repeated headers."""
    asked = (_key(x) for x in options[1:] if isinstance(x, str) and not x.isdigit())
    known = {*_PATH_NAMES, *_LABEL_NAMES, *_GROUP_NAMES, *_OTHER_NAMES, *asked}
    head = list(itertools.islice(rows.values(), _SAMPLED_LINES))
    if head[0][-2:] == ["0", "1"] and any(map(is_image_name, head[:2][-1])):
        known |= {"0", "1"}  # as pandas names columns
    cells = {(i, x) for row in head for i, x in enumerate(row) if _key(x) not in known}
    if not (names := {(i, x) for i, x in cells if files.could_have(x)}):
        raise ValueError(f"No column ({', '.join(head[0])}) names images. {CHOOSE_FOLDER}")
    column = statistics.mode(sorted(i for i, _ in names))
    first = next(n for n, row in enumerate(head) if (column, _cell(row, column)) in names)
    # Above the first file are titles, which have one cell, the header and rows of missing files.
    min_cells = min(2, sum(map(bool, head[first])))
    above = [row for row in head[:first] if sum(map(bool, row)) >= min_cells]
    header = max(above, key=lambda row: sum(_key(x) in known for x in row), default=[])
    if header and not _is_header(header, [x for x in head[first:] if x != header], column, known):
        header = []
    start = head.index(header or [*above, head[first]][0])
    return header, {n: row for n, row in list(rows.items())[start:] if row != header}


def _is_header(row: Row, data: list[Row], path_column: int, known: set[str]) -> bool:
    """Tell a header from the row of a missing file, which must not be lost."""
    name = _cell(row, path_column)
    if _key(name) in known or ("." not in name and is_image_name(data[0][path_column])):
        return True
    if any(x and x == y for other in data for x, y in zip(row, other, strict=False)):
        return False
    for i, cell in enumerate(row):  # A known name, or a word above ids or numbers, settles it.
        is_numbered = all(re.search(r"\d", _cell(other, i)) for other in data)
        if _key(cell) in known or (is_numbered and not re.search(r"\d", cell)):
            return True
    raise ValueError(
        f"{name} may be the name of a column or of a missing file. For a column, pass "
        f"--path-column {name} (path_column= in Python)."
    )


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


def _path_column(header: Row, columns: list[Row], files: Files, asked: str | int | None) -> int:
    if asked is not None:
        return _chosen(header, len(columns), asked, "path")
    samples = [set(cells[:_SAMPLED_LINES]) for cells in columns]
    counts = [sum(map(files.could_have, cells)) for cells in samples]
    # Labels and row numbers may happen to be the names of files too.
    found = [i for i, count in enumerate(counts) if count > 0.75 * max(counts)]
    with_extensions = [i for i, cells in enumerate(samples) if any(map(is_image_name, cells))]
    names = [x if i in found + with_extensions else "" for i, x in enumerate(header)]
    if (named := _named(names, _PATH_NAMES)) is not None:
        return named
    found = [i for i in found if i in with_extensions] or found
    found = [i for i in found if _key(_cell(header, i)) not in ("", *_LABEL_NAMES)] or found
    if len(found) != 1:
        raise ValueError(f"Several columns name images. {_choose(header, len(columns), 'path')}")
    return found[0]


def _labels(
    header: Row, columns: list[Row], taken: tuple[int | None, ...], asked: str | int | None
) -> tuple[list[str], str | None]:
    """Return the labels, or none and the reason."""
    if asked is not None:
        return columns[_chosen(header, len(columns), asked, "label")], None
    others = [i for i, x in enumerate(columns) if i not in taken and any(x)]
    others = [i for i in others if not header or header[i]]  # not the row numbers of a data frame
    marked = _marked_classes([(header[i], columns[i]) for i in others]) if header else []
    # Among three or more classes with a column each, one may be called label or target.
    if (column := _named(header, _LABEL_NAMES)) is not None and len({*marked} - {""}) < 3:
        return columns[column], None
    if len(others) <= 1:
        return (columns[others[0]] if others else []), None
    problem = f"No one column holds the labels. {_choose(header, len(columns), 'label')}"
    return marked, None if marked else problem


def _marked_classes(columns: list[tuple[str, Row]]) -> list[str]:
    """Return the name of the column that each row marks, if all cells are marks and none clash."""
    if any(x.lower() not in _MARKS for _, cells in columns for x in cells):
        return []
    marks = ([name if _MARKS[x.lower()] else "" for x in cells] for name, cells in columns)
    rows = list(zip(*marks, strict=True))
    return list(map("".join, rows)) if all(sum(map(bool, x)) <= 1 for x in rows) else []
