"""The account of the rows that a step leaves out."""

from collections import Counter

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.table import Table


class DroppedRow(Struct, frozen=True):
    """A row that was left out. `reason` is shared by rows of its kind; `detail` is its own."""

    file: str
    line: int
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}: {self.detail}"


class Dropped:
    """The rows left out so far. If `strict`, the first one is an error."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self.rows: list[DroppedRow] = []

    def add(self, table: Table, row: int, reason: str, detail: str) -> None:
        """Count `row` of `table` as left out."""
        dropped = DroppedRow(table.source, table.lines[row], reason, detail)
        if self._strict:
            raise InputError(f"{dropped} Without --strict, such rows are left out.")
        self.rows.append(dropped)

    def too_few(self, message: str) -> InputError:
        """Return an error that says `message`, then where the other rows went."""
        counts = Counter(row.reason for row in self.rows)
        firsts = {row.reason: row for row in reversed(self.rows)}
        lines = [f"{firsts[reason]} ({count:,} left out for this reason)" for reason, count in counts.items()]
        return InputError("\n".join([message, *lines]))
