"""Brings a copy of an older recording up to this format. db-schema/README.md has the rules.

A step is the script migrations/to-N.sql, between two functions here: one for the checks that the
old format allows, so that no damage gets a fresh checksum, and one for what SQL alone cannot do.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ...errors import Error, FileDamageError
from ...host.installed import SCHEMA
from ..sqlite.connection import connect, run_script
from ..tables import checksums, schema, versions

DERIVED_FACTS = ("indexed_until", "processes_key")


def _check_trees(db: sqlite3.Connection, tables: list[str], check: str = "quick_check") -> None:
    """A forged tree can be endless, and dropping a damaged one can take pages of another."""
    for table in tables:
        [(verdict,), *_more] = db.execute(f"PRAGMA {check}({table})")
        if verdict != "ok":
            raise FileDamageError(f"SQLite says: {verdict.splitlines()[-1]}")


def _check_format_1(db: sqlite3.Connection) -> None:
    """Its seals cannot show that a page version has vanished, but the checkpoints' lists do."""
    versions.check_all(lambda query: db.execute(query).fetchall(), 1)
    _check_trees(db, ["page_contents"], "integrity_check")
    counts = dict(db.execute("SELECT checkpoint, count(*) FROM page_versions GROUP BY 1"))
    for number, stream in db.execute("SELECT id, pages FROM checkpoints"):
        listed = versions.unpack_list(stream)
        if listed is not None and len(listed) != counts.get(number, 0):
            raise FileDamageError(f"a page version of checkpoint {number} is missing")


def _finish_format_2(db: sqlite3.Connection) -> None:
    versions.reseal(db)
    checksums.RECORDED.recount(db)


class _Step(NamedTuple):
    check: Callable[[sqlite3.Connection], None]
    finish: Callable[[sqlite3.Connection], None]


# By the format that they lead to.
_STEPS = {2: _Step(_check_format_1, _finish_format_2)}


def _migrate(db: sqlite3.Connection, name: str, version: int, is_salvaged: bool) -> None:
    listing = db.execute(schema.LISTING).fetchall()
    schema.check(listing, name, version)
    derived = [(kind, table) for kind, table, *_ in listing if table in schema.derived_tables()]
    read_whole = "facts page_versions checkpoints console root_sightings summaries untimed_chunks"
    tables = [table for kind, table in derived if kind == "table"]
    _check_trees(db, [*tables, *read_whole.split()])
    db.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;"
        "PRAGMA legacy_alter_table = ON; BEGIN"
    )
    for kind, table in derived:
        db.execute(f"DROP {'VIEW' if kind == 'view' else 'TABLE'} {table}")
    db.execute(f"DELETE FROM facts WHERE name IN {DERIVED_FACTS}")
    for following in range(version + 1, schema.FORMAT_VERSION + 1):
        if not is_salvaged:
            _STEPS[following].check(db)
        run_script(db, (SCHEMA / "migrations" / f"to-{following}.sql").read_text())
        _STEPS[following].finish(db)
    db.commit()


def migrate(copy: Path, name: str, version: int, is_salvaged: bool = False) -> None:
    """Change the copy in place. If that fails, it is of no use. `name` is for messages."""
    try:
        with closing(connect(copy, "rw")) as db:
            _migrate(db, name, version, is_salvaged)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
        ):
            raise Error(f"cannot convert {name} in {copy.parent}: {error}") from error
        raise FileDamageError(f"SQLite says: {error}") from error
