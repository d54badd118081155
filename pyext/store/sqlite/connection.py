"""Connections to SQLite, and the ways to write a file that no recorder is writing."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...encryption import keyring
from ...encryption.keys import Key
from ...errors import Error
from ..tables.schema import FORMAT_VERSION, recording_script
from .encrypted_pages import PAGE, STORED_PAGE
from .waiting import TRY_SECONDS, patiently

# The marks of replay/engine/record/file/wal.h: so many bytes past a file's last page.
BEHIND_WAL, MIXED_WITH_WAL = 1, 2


def unsigned(stored: int) -> int:
    return stored & (2**64 - 1)


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


def uri(path: Path, mode: str) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"


class _Patient(sqlite3.Connection):
    """Its `execute` waits for as long as another program has the file locked, and says so."""

    path: Path

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return patiently(self.path, partial(super().execute, sql, parameters))


def connect(
    path: Path, mode: str, waits: bool = True, must_be_encrypted: bool = False
) -> sqlite3.Connection:
    """Open an existing file with mode "ro" or "rw". Each statement commits by itself.

    An encrypted file stays so, and needs its key in the keyring. So do those that are attached.
    """
    db = sqlite3.connect(
        uri(path, mode) + keyring.vfs_parameter(must_be_encrypted),
        uri=True,
        isolation_level=None,
        timeout=TRY_SECONDS * waits,
        check_same_thread=False,
        factory=_Patient if waits else sqlite3.Connection,
    )
    if isinstance(db, _Patient):
        db.path = path
    db.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
    db.text_factory = lambda text: text.decode(errors="replace")
    db.create_function("crc32", 1, zlib.crc32, deterministic=True)
    return db


def run_script(db: sqlite3.Connection, script: str) -> None:
    """Unlike `executescript`, this stays within the open transaction."""
    statement = ""
    for piece in script.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            db.execute(statement)
            statement = ""


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """It takes all of its locks first, so that is the only place where it waits."""
    db.execute("BEGIN EXCLUSIVE")
    with db:
        yield


def move_wal_in(path: Path) -> None:
    """Move as much of the WAL into the file as its readers allow, unless another is writing.

    SQLite up to 3.51.2 can lose commits if one connection does that while another writes. So one
    connection holds the write lock meanwhile, and a second does the work.
    """
    with (
        suppress(sqlite3.OperationalError, OSError),
        closing(connect(path, "rw", waits=False)) as guard,
        closing(connect(path, "rw", waits=False)) as mover,
    ):
        if mover.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            guard.execute("BEGIN IMMEDIATE")
            [(page_size,)] = mover.execute("PRAGMA page_size")
            [(_busy, frames, moved)] = mover.execute("PRAGMA wal_checkpoint(PASSIVE)")
            if moved < frames:
                size = path.stat().st_size
                stored_page = STORED_PAGE if keyring.key_of_connection(mover) else page_size
                os.truncate(path, size - size % stored_page + MIXED_WITH_WAL)


@contextmanager
def writing(path: Path, waits: bool = True) -> Iterator[sqlite3.Connection]:
    """Afterwards the recording is a single file, unless others have it open in WAL mode."""
    try:
        with closing(connect(path, "rw", waits)) as db:
            try:
                db.execute("PRAGMA wal_autocheckpoint = 0")
                db.execute("SELECT 1 FROM sqlite_master").fetchall()
                yield db
            finally:
                with suppress(sqlite3.Error):
                    db.rollback()
                    move_wal_in(path)
                    db.executescript("PRAGMA busy_timeout = 0; PRAGMA main.journal_mode = DELETE")
    except sqlite3.Error as error:
        full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        raise Error(f"cannot write {path}: {'the disk is full' if full else error}") from error


@contextmanager
def writing_beside_readers(path: Path) -> Iterator[sqlite3.Connection]:
    """In WAL mode no reader waits, or is waited for. Call `move_wal_in` now and then."""
    with writing(path) as db:
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0")
        yield db


def create_database(path: Path, key: Key | None) -> None:
    """Only its owner can read it, since it will hold the guest's data. The key must be held."""
    path.touch(mode=0o600, exist_ok=False)
    if key:
        path.write_bytes(bytes(key.new_label()))
        with writing(path) as db:
            db.executescript(f"PRAGMA page_size = {PAGE}; PRAGMA journal_mode = MEMORY; VACUUM")


def create(
    path: Path,
    facts: Mapping[str, str | int | bytes],
    key: Key | None,
    version: int = FORMAT_VERSION,
) -> None:
    """Make an empty recording. A copy gets the key of its source."""
    create_database(path, key)
    with writing(path) as db:
        db.execute("PRAGMA journal_mode = MEMORY")
        db.executescript(f"BEGIN; {recording_script(version)}")
        db.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        db.commit()


# Facts lie at the front of the file, so one that is cut short can tell what it has lost.
NOTE_END = """
    INSERT INTO facts SELECT 'end', max(time) FROM checkpoints WHERE true
    ON CONFLICT (name) DO UPDATE SET value = max(value, excluded.value);
"""


def note_end(db: sqlite3.Connection) -> None:
    db.execute(NOTE_END)
