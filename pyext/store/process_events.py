"""The table of db-schema/processes.sql, and the checksum at the end of its fact processes_key."""

import zlib
from typing import Any

from ..errors import FileDamageError
from ..host.installed import SCHEMA
from .reading import Store
from .sqlite.connection import run_script, transaction, writing


def _sealed(key: str, rows: list[Any]) -> str:
    return f"{key} {zlib.crc32(ascii((key, rows)).encode()):08x}"


def keep(store: Store, key: str, rows: list[tuple[Any, ...]]) -> None:
    with writing(store.path) as db, transaction(db):
        run_script(db, (SCHEMA / "processes.sql").read_text())
        db.executemany("INSERT INTO process_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        db.execute("REPLACE INTO facts VALUES ('processes_key', ?)", (_sealed(key, rows),))


def kept(store: Store, key: str | None = None) -> list[Any] | None:
    """The rows, if they were kept under this key. Damage raises, whatever their key."""
    if (stated := store.fact("processes_key")) is None or not store.has_table("process_events"):
        return None
    its_key = stated.rpartition(" ")[0]
    rows = store.rows("SELECT * FROM process_events ORDER BY rowid")
    if _sealed(its_key, rows) != stated:
        raise FileDamageError(
            "the list of processes fails its checksum; `backwalk salvage` leaves it out"
        )
    return rows if its_key == key else None
