"""The table of db-schema/tail.sql, which a copy of a recording does not have."""

import sqlite3

from ..host.installed import SCHEMA
from .sqlite.connection import run_script


def add(db: sqlite3.Connection) -> None:
    run_script(db, (SCHEMA / "tail.sql").read_text())
