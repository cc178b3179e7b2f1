"""Users' text, made harmless to terminals and spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable

# Controls, overrides of the writing direction, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Spreadsheets in East Asian locales also take the full-width and small forms of these signs.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20\ufe66\ufe62\ufe63\ufe6b]"
_FORMULA = re.compile(rf"'*\s*{_SIGN}")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
# A spreadsheet that splits lines at semicolons ignores quotes that began before one.
_BEFORE_FORMULA = rf"""(?=['"\s]*{_SIGN})"""


def printable(text: str) -> str:
    """Return the text on one line, with what a terminal would obey written as Python escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def to_cell(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    if not text.isprintable():
        text = printable(text)
    if ";" in text:
        text = re.sub(f";{_BEFORE_FORMULA}", ";'", text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Take off the apostrophes that `to_cell` puts on."""
    cell = re.sub(f";'{_BEFORE_FORMULA}", ";", cell) if ";" in cell else cell
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return lines of CSV. None is an empty cell."""
    text = io.StringIO()
    cells = ([to_cell(x) if isinstance(x, str) else x for x in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()
