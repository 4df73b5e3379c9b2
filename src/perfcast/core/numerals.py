"""Numbers as spreadsheets write them, in any locale."""

import math
import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

DecimalMark: TypeAlias = Literal[".", ","]

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_SPELLING = str.maketrans(
    {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": " ", "'": " "}
)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[ {group}]\d{{2,3}})*[ {group}]\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER: dict[DecimalMark, re.Pattern[str]] = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _tidy(cell: str) -> str:
    return cell.translate(_SPELLING).strip()


def is_ambiguous(cell: str) -> bool:
    """Return whether `cell` is like `1,234`: a little over one in some locales, over a thousand in others."""
    return _EITHER.fullmatch(_tidy(cell)) is not None


def shown_marks(cells: Iterable[str]) -> set[DecimalMark]:
    """Return the decimal marks that some cell can only be read with."""
    marks: set[DecimalMark] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            fitting = [mark for mark, number in _NUMBER.items() if number.fullmatch(_tidy(cell))]
            if len(fitting) == 1:
                marks.update(fitting)
    return marks


def parse_number(cell: str, mark: DecimalMark) -> float | None:
    """Return the number in `cell`: NaN if it is marked as missing, None if it is something else."""
    text = _tidy(cell)
    if text.lower() in _MISSING:
        return math.nan
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(text.replace(" ", "").replace("," if mark == "." else ".", "").replace(",", "."))
    return value if math.isfinite(value) else None
