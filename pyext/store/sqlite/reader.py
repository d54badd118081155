"""Queries on an untrusted file. Each is bounded by the file's size, and fails with our errors."""

import sqlite3
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from ...errors import Error, FileDamageError
from .connection import connect
from .files import RawFile
from .waiting import patiently

# Forged pages can make a table of a small file endless. So a query may take SQLite this many
# instructions for each byte of the file, and may give one row.
_INSTRUCTIONS_PER_BYTE = 20
_INSTRUCTIONS_PER_LOOK = 100_000
_LEAST_BYTES = 1 << 20
_SIDE_FILE_ERRORS = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
)


class OutOfReachError(Error):
    """SQLite cannot read the file where it is, for want of writing beside it."""


class Reader:
    def __init__(self, original: RawFile) -> None:
        self._original = original
        self._disconnecting = ExitStack()

    def close(self) -> None:
        self._disconnecting.close()

    def open(self, recording: Path) -> None:
        """Read the user's file, or a copy of it."""
        self._recording, self._bytes = recording, _LEAST_BYTES
        try:
            self.connect(recording)
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def connect(self, path: Path, mode: str = "ro") -> None:
        """Go on with another main database, such as an index in the cache."""
        db = connect(path, mode, must_be_encrypted=bool(self._original.key))
        self._disconnecting.close()
        self._db, self._path = self._disconnecting.enter_context(closing(db)), path
        # The checks that have passed on this connection, each with the state of the file then.
        self.passed_checks: dict[str, object] = {}

    def measure(self) -> bool:
        """Take the size of the files again, and return whether they have grown."""
        files = [Path(name) for _, _, name in self.rows("PRAGMA database_list") if name]
        files += [self._recording, Path(f"{self._recording}-wal")]
        before = self._bytes
        for path in set(files):
            try:
                self._bytes = max(self._bytes, _LEAST_BYTES + 2 * path.stat().st_size)
            except OSError:
                continue
        return self._bytes > before

    def _fetch(self, query: str, parameters: tuple[int | str, ...]) -> list[Any] | None:
        """None if it is more than the file can hold."""
        looks = self._bytes * _INSTRUCTIONS_PER_BYTE // _INSTRUCTIONS_PER_LOOK
        # A handler written in Python would swallow a KeyboardInterrupt.
        handler = chain(repeat(0, looks), repeat(1)).__next__
        self._db.set_progress_handler(handler, _INSTRUCTIONS_PER_LOOK)
        cursor = self._db.cursor()
        try:
            most = min(self._bytes, 2**31 - 1)
            found = cursor.execute(query, parameters).fetchmany(most)
            return found if len(found) < most else None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return None
            raise
        finally:
            cursor.close()

    def rows(self, query: str, *parameters: int | str) -> list[Any]:
        try:
            try:
                found = patiently(self._path, partial(self._fetch, query, parameters))
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
                self._original.settle()
                found = self._fetch(query, parameters)
        except sqlite3.ProgrammingError as error:
            raise Error(f"{self._original.name} is closed") from error
        except (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError) as error:
            raise self._explained(error) from error
        if found is not None:
            return found
        if self.measure():
            return self.rows(query, *parameters)
        raise FileDamageError("a table has more rows than the file has room for")

    def _explained(self, error: Exception) -> Error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return Error(f"another program keeps {self._original.name} locked")
        if code in _SIDE_FILE_ERRORS and self._original.has_side_data():
            return OutOfReachError(f"cannot read {self._original.name}: {error}")
        return FileDamageError(f"SQLite says: {error}")
