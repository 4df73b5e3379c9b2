"""The features of earlier runs, kept beside the output, so that a rerun reads only what is new or changed."""

import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.jobs.features.statistics import COUNTS, STATISTICS, NodeFeatures
from perfcast.jobs.job import Job
from perfcast.jobs.readers.entry import Entry

VERSION = 1
"""Raise it when a feature's value changes: a cache of another version is begun again."""
_APPLICATION_ID = 0x70634A46
_SAVE_EVERY_S = 5.0
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS jobs (name BLOB PRIMARY KEY, stamp TEXT NOT NULL, features BLOB NOT NULL);
"""


def cache_path(output: StrPath) -> Path:
    """Return where the cache of `output` lies."""
    return Path(output).with_name(f".{Path(output).name}.cache")


def _output_stamp(output: StrPath) -> bytes:
    status = Path(output).stat()
    return f"{status.st_size}:{status.st_mtime_ns}".encode()


class Cache:
    """Jobs by their entry's name. `settings` is whatever else decides their features."""

    def __init__(self, connection: sqlite3.Connection, output: StrPath, settings: str, root: str) -> None:
        self._connection, self._output, self._root = connection, output, root
        self._settings = f"{VERSION} {settings}".encode(errors="backslashreplace")
        self._facts = dict(connection.execute("SELECT name, value FROM facts"))
        self._asked: deque[tuple[Entry, str | None]] = deque()
        self._saved_at = time.monotonic()
        self._decoder = msgspec.msgpack.Decoder(tuple[Job, NodeFeatures])
        self.recalled = 0

    def wrote_output(self) -> bool:
        """Return whether the output is as a run with these settings left it, and so safe to replace."""
        if not Path(self._output).is_file():
            return False
        return self._facts.get("output") == self._settings.partition(b" ")[2] + _output_stamp(self._output)

    def begin(self, *, afresh: bool) -> None:
        """Forget the jobs if asked to, or if they were read with other settings."""
        if afresh or self._facts.get("settings") != self._settings:
            self._connection.execute("DELETE FROM jobs")
            self._connection.execute("REPLACE INTO facts VALUES ('settings', ?)", (self._settings,))

    def _key(self, entry: Entry) -> bytes:
        """The source may be typed another way next time, so its own part of the name is left off."""
        return entry.name.removeprefix(self._root).encode(errors="surrogateescape")

    def recall(self, entry: Entry) -> tuple[Job, NodeFeatures] | None:
        """Return what is known of `entry`, if it has not changed."""
        stamp = entry.stamp()  # taken before the read, so that a change during it is seen next time
        query = "SELECT features FROM jobs WHERE name = ? AND stamp = ?"
        if row := self._connection.execute(query, (self._key(entry), stamp)).fetchone():
            with suppress(msgspec.MsgspecError, TypeError, UnicodeError):
                job, features = self._decoder.decode(row[0])
                if len(features.data) == 8 * len(features.node_numbers) * (len(STATISTICS) + len(COUNTS)):
                    self._asked.append((entry, None))
                    return job, features
        self._asked.append((entry, stamp))
        return None

    def keep(self, entry: Entry, job: Job, features: NodeFeatures) -> None:
        """Remember an entry if `recall` did not know it. Entries come in the order of those calls."""
        while (asked := self._asked.popleft())[0] is not entry:
            pass  # it failed, or was not selected
        self.recalled += asked[1] is None
        if stamp := asked[1]:
            with suppress(UnicodeError):  # a file name that is not text
                stored = msgspec.msgpack.encode((job, features))
                self._connection.execute(
                    "REPLACE INTO jobs VALUES (?, ?, ?)", (self._key(entry), stamp, stored)
                )
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._connection.commit()
            self._saved_at = time.monotonic()

    def note_output(self) -> None:
        """Remember that the output, as it is now, is ours."""
        value = self._settings.partition(b" ")[2] + _output_stamp(self._output)
        self._connection.execute("REPLACE INTO facts VALUES ('output', ?)", (value,))


@contextmanager
def opened_cache(output: StrPath, settings: str, root: str) -> Iterator[Cache]:
    """Yield the cache of `output`. What was read is kept even if the block fails, so that a rerun resumes."""
    path = cache_path(output)
    try:
        with closing(sqlite3.connect(path, timeout=1.0)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.executescript(f"BEGIN EXCLUSIVE; {_SCHEMA}")
            try:
                yield Cache(connection, output, settings, root)
            finally:
                is_empty = not connection.execute(
                    "SELECT 1 FROM jobs UNION ALL SELECT 1 FROM facts WHERE name = 'output' LIMIT 1"
                ).fetchone()
                if is_empty:
                    path.unlink(missing_ok=True)
                else:
                    connection.commit()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InputError(f"{output}: another command is writing it. Wait for that one to end.") from None
        is_damaged = type(error) is sqlite3.DatabaseError
        step = "Delete it, and run this again with --force" if is_damaged else "Check the disk"
        raise InputError(f"{path}: cannot use this cache: {error}. {step}.") from None
