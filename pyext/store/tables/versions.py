"""The table page_versions, whose seals link its rows into a ring."""

import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast

from ...errors import FileDamageError

_MODULUS = 8388593
_BEST_RATIO = 64  # as in replay/engine/format/page_versions.c
_LISTED = struct.Struct("<2q")

# A row's seal is the sum of its own part and the next row's link, modulo _MODULUS.
_OWN_PART = "8191 * page + 131071 * checkpoint + 524287 * content + 1"
_LINK = "65537 * page + 257 * checkpoint"
_DUE_SEALS = f"""
    SELECT page AS its_page, checkpoint AS its_checkpoint, seal AS stored, ({_OWN_PART} + coalesce(
        lead({_LINK}) OVER (ORDER BY page, checkpoint),
        (SELECT {_LINK} FROM page_versions ORDER BY page, checkpoint LIMIT 1))) % {_MODULUS} AS due
    FROM page_versions
"""
_BROKEN = {
    1: f"SELECT 1 FROM page_versions WHERE seal IS NOT ({_OWN_PART}) % {_MODULUS} LIMIT 1",
    2: f"SELECT 1 FROM ({_DUE_SEALS}) WHERE stored IS NOT due LIMIT 1",
}

_ROWS = f"SELECT * FROM (SELECT *, {_OWN_PART}, {_LINK} FROM page_versions"
_DOWN, _UP = "ORDER BY page DESC, checkpoint DESC LIMIT 1)", "ORDER BY page, checkpoint LIMIT 1)"
# In one statement, since a recorder changes the seals.
_SPAN_AND_NEIGHBOURS = f"""
    SELECT * FROM (
        {_ROWS} WHERE (page, checkpoint) <= (?1, ?2) {_DOWN} UNION ALL {_ROWS} {_DOWN} LIMIT 1)
    UNION ALL {_ROWS} WHERE page = ?1 AND checkpoint > ?2 AND checkpoint <= ?3 ORDER BY checkpoint)
    UNION ALL SELECT * FROM (
        {_ROWS} WHERE (page, checkpoint) > (?1, ?3) {_UP} UNION ALL {_ROWS} {_UP} LIMIT 1)
"""

Rows = Callable[..., list[Any]]


def reseal(db: sqlite3.Connection) -> None:
    """Compute all seals anew, and so accept the table as it is."""
    db.execute(
        f"UPDATE page_versions SET seal = due FROM ({_DUE_SEALS}) "
        "WHERE (page, checkpoint) = (its_page, its_checkpoint) AND stored IS NOT due"
    )


def add_contents(
    db: sqlite3.Connection, pages: Iterable[tuple[int, bytes, bytes]]
) -> list[tuple[int, int]]:
    """From the number, hash and data of some pages, return the number and content of each."""
    listed = []
    added: dict[bytes, int] = {}
    for page, digest, data in pages:
        if data and digest not in added:
            add = "INSERT INTO page_contents (hash, data) VALUES (?, ?)"
            added[digest] = cast("int", db.execute(add, (digest, data)).lastrowid)
        listed.append((page, added[digest] if data else 0))
    return listed


def add_unsealed(db: sqlite3.Connection, checkpoint: int, listed: list[tuple[int, int]]) -> None:
    db.executemany(f"REPLACE INTO page_versions VALUES (?, {checkpoint}, ?, 0)", sorted(listed))


def check_all(rows: Rows, version: int = 2) -> None:
    """Do this before a part of the table is copied and sealed anew."""
    if rows(_BROKEN[min(version, 2)]):
        raise FileDamageError(
            "a page version is missing or fails its checksum; `backwalk salvage` mends that"
        )


def check_root(rows: Rows) -> None:
    """Have SQLite check the pages from the table's root to its two ends, which every replay needs.

    Damage to any other page breaks a seal, and costs only the reads that come to it.
    """
    rows(f"{_ROWS} {_UP} UNION ALL {_ROWS} {_DOWN}")


def _is_sealed_to(row: tuple[int, ...], after: tuple[int, ...]) -> bool:
    (*_, seal, own_part, _link), link = row, after[-1]
    return seal == (own_part + link) % _MODULUS


def _lies_between(key: tuple[int, int], before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    sides = before[:2] <= key, key < after[:2]
    return all(sides) if before[:2] < after[:2] else any(sides)


def of_page(rows: Rows, page: int, first: int, last: int) -> list[tuple[int, int]]:
    found = rows(_SPAN_AND_NEIGHBOURS, page, first, last)
    if not (
        len(found) > 1
        and all(type(field) is int for row in found for field in row)
        and all(_is_sealed_to(*pair) for pair in pairwise(found))
        and _lies_between((page, first), *found[:2])
        and _lies_between((page, last), *found[-2:])
    ):
        raise FileDamageError(f"a version of page {page} is missing or fails its checksum")
    in_force = found[0][0] == page and found[0][1] <= first
    return [(checkpoint, content) for _, checkpoint, content, *_ in found[not in_force : -1]]


def pack_list(versions: Iterable[tuple[int, int]]) -> bytes:
    """A checkpoint's `pages`, from each page and its content."""
    return zlib.compress(b"".join(_LISTED.pack(*version) for version in versions), 1)


def unpack_list(stream: bytes) -> list[tuple[int, int]] | None:
    """None if it is damaged."""
    inflater = zlib.decompressobj()
    with suppress(zlib.error, struct.error, TypeError):
        listed = inflater.decompress(stream, _BEST_RATIO * len(stream) + 1)
        if inflater.eof:
            return list(_LISTED.iter_unpack(listed))
    return None
