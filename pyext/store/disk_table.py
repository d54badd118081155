"""The table of db-schema/disks.sql, which older recordings lack. disks/rows.py reads it."""

import sqlite3
from collections.abc import Callable
from typing import Any

from ..host.installed import SCHEMA
from .sqlite.connection import run_script

_EXISTS = "SELECT 1 FROM {}.sqlite_master WHERE type = 'table' AND name = 'disks'"


def add(db: sqlite3.Connection) -> None:
    run_script(db, (SCHEMA / "disks.sql").read_text())


def has_drives(rows: Callable[[str], list[Any]]) -> bool:
    return bool(rows("PRAGMA table_info(disks)") and rows("SELECT 1 FROM disks LIMIT 1"))


def copy(db: sqlite3.Connection, source: str) -> None:
    """From an attached recording, if it has the table."""
    if db.execute(_EXISTS.format(source)).fetchall():
        add(db)
        db.execute(f"INSERT INTO main.disks SELECT * FROM {source}.disks")
