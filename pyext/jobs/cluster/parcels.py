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

from ...engine.client import Engine
from ...errors import Error, FileDamageError
from ...host.installed import SCHEMA
from ...store import Store, connect, versions
from ...store.connection import uri

_Result = TypeVar("_Result")

# Intervals :first up to :last run from checkpoint :first to checkpoint :last.
_COPYING = """
    INSERT INTO facts SELECT * FROM whole.facts;
    INSERT INTO checkpoints SELECT * FROM whole.checkpoints WHERE id BETWEEN :first AND :last;
    INSERT INTO checkpoints (id, time, elapsed_ns, pause_ns, cpu, tlb, memory_map, pages)
        SELECT id, time, 0, 0, x'', x'', x'', x'' FROM whole.checkpoints
        WHERE time NOT NULL AND id NOT BETWEEN :first AND :last;
    INSERT INTO event_chunks
        SELECT * FROM whole.event_chunks WHERE interval >= :first AND interval < :last;
    INSERT INTO summaries
        SELECT * FROM whole.summaries WHERE interval >= :first AND interval < :last;
    INSERT INTO console SELECT * FROM whole.console
        WHERE time >= (SELECT time FROM checkpoints WHERE id = :first)
        AND time < (SELECT time FROM checkpoints WHERE id = :last);
    WITH RECURSIVE pages (number) AS (
        SELECT min(page) FROM whole.page_versions UNION ALL
        SELECT (SELECT min(page) FROM whole.page_versions WHERE page > number)
        FROM pages WHERE number NOT NULL)
    INSERT INTO page_versions
        SELECT versions.* FROM pages CROSS JOIN whole.page_versions AS versions
        WHERE page = number AND checkpoint BETWEEN
            coalesce((SELECT max(checkpoint) FROM whole.page_versions
                WHERE page = number AND checkpoint <= :first), :first) AND
            coalesce((SELECT min(checkpoint) FROM whole.page_versions
                WHERE page = number AND checkpoint > :last), :last);
    CREATE TEMP TABLE used AS SELECT DISTINCT content FROM page_versions WHERE checkpoint <= :last;
    INSERT INTO page_contents SELECT * FROM whole.page_contents WHERE id IN (
        SELECT content FROM used UNION SELECT base FROM whole.page_contents WHERE id IN used)
"""


def check_versions(store: Store) -> None:
    """A damaged key could keep its row out of a parcel, where no engine would miss it."""
    versions.check_all(store.rows)


def pack(store: Store, intervals: range) -> bytes:
    bounds = {"first": intervals.start, "last": intervals.stop}
    try:
        with tempfile.NamedTemporaryFile(prefix="backwalk-") as file:
            with closing(connect(Path(file.name), "rw")) as db:
                db.executescript((SCHEMA / "recording.sql").read_text())
                db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                db.execute("ATTACH ? AS whole", [uri(store.path, "ro")])
                db.execute("BEGIN")
                for statement in _COPYING.split(";"):
                    db.execute(statement, bounds)
                versions.reseal(db)
                db.commit()
            return file.read()
    except (OSError, sqlite3.OperationalError) as error:
        raise Error(f"cannot copy intervals to {tempfile.gettempdir()}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise FileDamageError(f"SQLite says: {error}") from error


def run_on(parcel: bytes, folder: str, job: Callable[[Engine], _Result]) -> _Result:
    """Nothing of the guest stays in the folder afterwards."""
    with tempfile.TemporaryDirectory(prefix="backwalk-", dir=folder) as private:
        path = Path(private, "parcel.db")
        path.write_bytes(parcel)
        with closing(Engine(path.resolve())) as engine:
            return job(engine)
