"""SQLite files, opened so that nothing is written or created."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, open_regular

_MAGIC = b"SQLite format 3\0"
_LONGEST_VALUE_BYTES = 256_000_000


def _head(path: StrPath) -> bytes:
    with open_regular(path) as file:
        return file.read(20)


def is_sqlite(path: StrPath) -> bool:
    """Return whether `path` is a database. Raises InputError if it is no file."""
    return _head(path).startswith(_MAGIC)


@contextmanager
def reading(path: StrPath) -> Iterator[sqlite3.Connection]:
    """Yield a read-only connection. A fault of the database, in the block too, becomes an InputError."""
    # Even a reader makes -wal and -shm files beside a write-ahead database. With no log, it needs neither.
    at_rest = _head(path)[18:19] == b"\2" and not Path(f"{Path(path).resolve()}-wal").exists()
    address = f"{Path(path).resolve().as_uri()}?mode=ro{'&immutable=1' * at_rest}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.row_factory = sqlite3.Row
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE_BYTES)
            connection.execute("PRAGMA trusted_schema = OFF")
            yield connection
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(f"{path}: cannot read this database: {error}. Check it, or copy it again.") from None


def table_names(connection: sqlite3.Connection) -> set[str]:
    """Return the tables, in lower case. Views are left out: one may never end."""
    return {
        row[0].lower() for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    }


def as_text(value: object) -> str:
    """Return a cell that may have been stored as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
