"""The one writer of tables: CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeAlias

from perfcast.core.files import StrPath, write_atomically
from perfcast.core.numerals import parse_number

Cell: TypeAlias = str | int | float | None

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_table(
    path: StrPath, header: Sequence[str], rows: Iterable[Sequence[Cell]], *, overwrite: bool
) -> None:
    """Write a table as UTF-8 CSV, all of it or nothing. None and NaN become empty cells."""
    write_atomically(path, encode_rows(chain([header], rows)), overwrite=overwrite)


def encode_rows(rows: Iterable[Sequence[Cell]]) -> bytes:
    """Return `rows` as lines of UTF-8 CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _spell(cell: Cell) -> str:
    if isinstance(cell, str):
        # Before Python 3.13 `csv` leaves a lone carriage return unquoted, which would start a new row.
        text = cell.replace("\r\n", "\n").replace("\r", "\n")
        return f"'{text}" if _is_formula(text) else text
    return "" if cell is None or math.isnan(cell) else str(cell)


def _is_formula(text: str) -> bool:
    if not text.lstrip().startswith(_FORMULA_STARTS):
        return False
    return parse_number(text, ".") is None and parse_number(text, ",") is None
