"""Checksums of whole tables, which show a row that has changed, moved, come or gone.

A table's checksum is a sum over its rows, so updating it costs no more than the change does.
db-schema/README.md has the formula, and replay/engine/record/file/checksums.c the recorder's copy.
"""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from . import schema

_PRIME = 2**31 - 1
# One for each column. Times any number below the prime, all of them still fit in 63 bits.
_FACTORS = (
    *(48271, 48428193, 16807, 69621, 39373, 40692, 40014, 41358, 45991, 65539, 742938),
    *(950706, 630360, 397204),
)


def _number(table: str, prefix: str = "") -> str:
    """SQL for the number of a row. Whatever is no number compares above the empty text."""
    terms = []
    for (name, kind), factor in zip(schema.columns_of(table), _FACTORS, strict=False):
        column = prefix + name
        value = column if kind == "INTEGER" else f"crc32(CAST(coalesce({column}, 0) AS BLOB))"
        terms.append(f"({value} % {_PRIME} + ({column} < '')) * {factor}")
    return f"({' + '.join(terms)}) % {_PRIME}"


def _sum(table: str) -> str:
    # The OFFSET keeps SQLite from computing each number twice.
    numbers = f"SELECT {_number(table)} AS n FROM {table} LIMIT -1 OFFSET 0"
    return f"SELECT coalesce(sum(n * n % {_PRIME}), 0) FROM ({numbers})"


@dataclass(frozen=True)
class Ledger:
    """A table that holds the checksums of some others."""

    name: str
    tables: tuple[str, ...]

    def check(self, table: str) -> str:
        """A query for whether the table is as it was written."""
        return f"SELECT ({_sum(table)}) IS (SELECT sum FROM {self.name} WHERE name = '{table}')"

    def recount(self, db: sqlite3.Connection, tables: Iterable[str] = ()) -> None:
        """Compute the checksums anew, and so accept the tables as they are."""
        for table in tables or self.tables:
            db.execute(f"INSERT OR REPLACE INTO {self.name} SELECT '{table}', ({_sum(table)})")

    def track_changes(self, db: sqlite3.Connection) -> None:
        """From now on, whatever this connection inserts or deletes changes the checksums too."""
        db.execute("PRAGMA recursive_triggers = ON")  # for the rows that a REPLACE deletes
        for table in self.tables:
            for event, sign, row in (("insert", "+", "new."), ("delete", "-", "old.")):
                db.execute(
                    f"CREATE TEMP TRIGGER IF NOT EXISTS {table}_{event} "
                    f"AFTER {event} ON main.{table} BEGIN "
                    f"UPDATE {self.name} SET sum = sum {sign} "
                    f"(SELECT n * n % {_PRIME} FROM (SELECT {_number(table, row)} AS n)) "
                    f"WHERE name = '{table}'; END"
                )


RECORDED = Ledger("checksums", ("console", "root_sightings"))
INDEX = Ledger(
    "index_checksums",
    (
        *("pte_runs", "root_changes", "link_changes", "table_births", "table_links"),
        *("index_gaps", "idle_roots", "last_births", "index_reach", "written_bytes"),
    ),
)
