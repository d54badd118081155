"""A parcel is a file in the recording's format with just what some intervals need to replay.

Checkpoints and contents keep their numbers and their bytes, so a job gives the result that it
would give on the whole file, damage included.
"""

import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ...encryption.keys import Key
from ...engine.client import Engine
from ...errors import Error, FileDamageError
from ...host.installed import SCHEMA
from ...store import Store, connect
from ...store.copying import intervals
from ...store.sqlite.connection import create_database
from ...store.tables import versions

_Result = TypeVar("_Result")

# Each parcel repeats the RAM at its start, so more intervals in one mean fewer bytes for each.
# Fewer keep a worker's copy small. Both are multiples of the indexer's batches.
SHORTEST_PARCEL, LONGEST_PARCEL = 8, 256


def parcel_length(intervals: int, threads: int) -> int:
    """The longest that still gives each thread two parcels."""
    length = SHORTEST_PARCEL
    while length < LONGEST_PARCEL and 2 * length * 2 * threads <= intervals:
        length *= 2
    return length


def check_versions(store: Store) -> None:
    """A damaged key could keep its row out of a parcel, where no engine would miss it."""
    versions.check_all(store.rows)


def pack(store: Store, wanted: range, key: Key | None = None) -> bytes:
    """With no other key, it has the store's."""
    try:
        with tempfile.TemporaryDirectory(prefix="backwalk-") as private:
            create_database(path := Path(private, "parcel.db"), key or store.key)
            with closing(connect(path, "rw")) as db:
                db.executescript((SCHEMA / "recording.sql").read_text())
                db.execute("PRAGMA journal_mode = OFF").fetchall()
                intervals.begin(db, store.path)
                intervals.add(db, wanted, intervals.SURROUNDINGS)
                db.commit()
            return path.read_bytes()
    except (OSError, sqlite3.OperationalError) as error:
        raise Error(f"cannot copy intervals to {tempfile.gettempdir()}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise FileDamageError(f"SQLite says: {error}") from error


def run_on(parcel: bytes, folder: str, job: Callable[[Engine], _Result]) -> _Result:
    """Nothing of the guest stays in the folder afterwards."""
    with tempfile.TemporaryDirectory(prefix="backwalk-", dir=folder) as private:
        path = Path(private, "parcel.db")
        path.write_bytes(parcel)
        with closing(Engine(path)) as engine:
            return job(engine)
