"""Connections to SQLite, and the ways to write."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..errors import Error
from ..installed import SCHEMA

# Only the indexer's commit locks others out, and a large one can take minutes.
_BUSY_SECONDS = 600


def unsigned(stored: int) -> int:
    return stored & (2**64 - 1)


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


def uri(path: Path, mode: str) -> str:
    return f"{path.absolute().as_uri()}?mode={mode}"


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Open an existing file with mode "ro" or "rw". Each statement commits by itself."""
    db = sqlite3.connect(
        uri(path, mode),
        uri=True,
        isolation_level=None,
        timeout=_BUSY_SECONDS,
        check_same_thread=False,
    )
    db.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
    db.text_factory = lambda text: text.decode(errors="replace")
    return db


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Afterwards the recording is a single file, unless others have it open in WAL mode.

    So a file that is in WAL mode and has no -wal beside it has been parted from it.
    """
    try:
        with closing(connect(path, "rw")) as db:
            try:
                yield db
            finally:
                with suppress(sqlite3.Error):
                    db.rollback()
                    db.executescript(
                        "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint; "
                        "PRAGMA main.journal_mode = DELETE"
                    )
    except sqlite3.Error as error:
        full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        raise Error(f"cannot write {path}: {'the disk is full' if full else error}") from error


@contextmanager
def writing_beside_readers(path: Path) -> Iterator[sqlite3.Connection]:
    """In WAL mode nobody waits."""
    with writing(path) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        yield db


def create(path: Path, facts: Mapping[str, str | int | bytes]) -> None:
    """Make an empty recording that only its owner can read, since it will hold the guest's RAM."""
    path.touch(mode=0o600, exist_ok=False)
    with writing(path) as db:
        db.execute("PRAGMA journal_mode = MEMORY")
        db.executescript(f"BEGIN; {(SCHEMA / 'recording.sql').read_text()}")
        db.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        db.commit()


def note_end(db: sqlite3.Connection) -> None:
    """Facts lie at the front of the file, so one that is cut short can tell what it has lost."""
    db.execute(
        "INSERT INTO facts SELECT 'end', max(time) FROM checkpoints WHERE true "
        "ON CONFLICT (name) DO UPDATE SET value = max(value, excluded.value)"
    )
