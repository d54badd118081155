"""Holds a file's schema against db-schema/, since SQLite runs whatever SQL a schema has."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import cache

from ..installed import SCHEMA

LISTING = "SELECT type, name, tbl_name, sql FROM sqlite_master"
# A person may add these. An index on an expression would run it.
_PLAIN_INDEX = re.compile(r'create (unique )?index [\w" ]+\([\w", ]+\)')


def _plain(text: object) -> str:
    return " ".join(re.sub(r"--.*", "", str(text)).lower().split())


@cache
def _made_by(*scripts: str) -> dict[str, str]:
    with closing(sqlite3.connect(":memory:")) as db:
        for script in scripts:
            db.executescript((SCHEMA / f"{script}.sql").read_text())
        return {name: _plain(sql) for _kind, name, _table, sql in db.execute(LISTING)}


def fault_in(listing: Iterable[tuple[object, ...]]) -> str | None:
    """A person's own tables and views are no fault, since Backwalk never reads them."""
    ours = _made_by("recording", "index", "processes", "bookmarks")
    missing = set(_made_by("recording"))
    for kind, name, table, sql in ([*map(_plain, row)] for row in listing):
        if name in ours:
            if sql != ours[name]:
                return f"its {name[:40]!r} is not as the format defines it"
            missing.discard(name)
        elif kind == "trigger" or (table in ours and not _PLAIN_INDEX.fullmatch(sql)):
            return f"its {kind[:10]} {name[:40]!r} would run SQL that is not Backwalk's"
    return f"its {min(missing)!r} is missing" if missing else None
