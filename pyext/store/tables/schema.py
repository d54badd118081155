"""Compares a file's schema with db-schema/, since SQLite runs whatever SQL a schema has."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from typing import Any

from ...errors import FormatError
from ...host.installed import SCHEMA

FORMAT_VERSION = 2
LISTING = "SELECT type, name, tbl_name, sql FROM sqlite_master"
# A person may add these. An index on an expression would run it.
_PLAIN_INDEX = re.compile(r'create (unique )?index [\w" ]+\([\w", ]+\)')


def _plain(text: object) -> str:
    return " ".join(re.sub(r"--.*", "", str(text)).lower().split())


def recording_script(version: int = FORMAT_VERSION) -> str:
    name = "recording" if version == FORMAT_VERSION else f"migrations/format-{version}"
    return (SCHEMA / f"{name}.sql").read_text()


def _scripts(*names: str) -> str:
    return "".join((SCHEMA / f"{name}.sql").read_text() for name in names)


@cache
def _ask(script: str, query: str) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(script)
        return db.execute(query).fetchall()


def _made_by(script: str) -> dict[str, str]:
    return {name: _plain(sql) for _kind, name, _table, sql in _ask(script, LISTING)}


@cache
def columns_of(table: str) -> list[tuple[str, str]]:
    """The name and type of each column that is not generated."""
    query = f"SELECT name, type FROM pragma_table_info('{table}')"
    return _ask(recording_script() + _scripts("index"), query)


def usual_roots(version: int) -> dict[str, int]:
    """The page at which each table and index begins in a new recording."""
    return dict(_ask(recording_script(version), "SELECT name, rootpage FROM sqlite_master"))


@cache
def derived_tables() -> set[str]:
    """With their views."""
    return {table for _kind, _name, table, _sql in _ask(_scripts("index", "processes"), LISTING)}


def _fault_in(listing: Iterable[tuple[object, ...]], version: int) -> str | None:
    recorded = _made_by(recording_script(version))
    ours = recorded | _made_by(
        _scripts("index", "processes", "bookmarks", "waypoints", "disks", "tail")
    )
    if version < FORMAT_VERSION:
        ours |= _made_by(_scripts(f"migrations/format-{version}-index"))
    missing = set(recorded)
    for kind, name, table, sql in ([*map(_plain, row)] for row in listing):
        if name in ours:
            if sql != ours[name]:
                return f"its {name[:40]!r} is not as the format defines it"
            missing.discard(name)
        elif kind == "trigger" or (table in ours and not _PLAIN_INDEX.fullmatch(sql)):
            return f"its {kind[:10]} {name[:40]!r} would run SQL that is not Backwalk's"
    return f"its {min(missing)!r} is missing" if missing else None


def check(listing: Iterable[tuple[object, ...]], name: str, version: int = FORMAT_VERSION) -> None:
    """A person's own tables and views are no fault, since Backwalk never reads them."""
    if fault := _fault_in(listing, version):
        raise FormatError(
            f"{name} is damaged or was altered: {fault}; `backwalk salvage` makes a sound copy"
        )
