"""The upper levels of the index of written bytes. Each block is the union of the blocks below."""

import sqlite3
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import pairwise

from ...engine.client import Engine
from ...engine.messages import FIRST_CODE_KEY
from ...jobs.scheduling import Pool
from ...store import Store
from ...store.written_bytes import END_OF_KEYS, Block, blob_scope

# A job unites about this many blobs, which bounds its memory however much the guest wrote.
_BLOBS_AT_ONCE = 1024

_Rows = list[tuple[int, int, int, bytes]]
# Blobs, each with the place of its block among the 16 that are united.
_Placed = list[tuple[int, bytes]]


def _unite(engine: Engine, block: Block, span: range, keys: range, blobs: _Placed) -> _Rows:
    keeps_slices = block.level == 1 and keys.start >= FIRST_CODE_KEY
    return [(*block, *row) for row in engine.unite_writes(span, keys, blobs, keeps_slices)]


def _tiling(db: sqlite3.Connection, table: str, block: Block, keys: range) -> list[bytes]:
    its = f"FROM {table} WHERE level = ?1 AND number = ?2"
    query = (
        f"SELECT data {its} AND first_key < ?4 AND first_key >= "
        f"(SELECT max(first_key) {its} AND first_key <= ?3) ORDER BY first_key"
    )
    return [blob for (blob,) in db.execute(query, (*block, keys.start, keys.stop))]


def _covers(blobs: list[bytes], span: range, keys: range) -> bool:
    reached = keys.start
    for blob in blobs:
        its_span, its_keys = blob_scope(blob)
        if its_span != span or reached not in its_keys:
            return False
        reached = its_keys.stop
    return reached >= keys.stop


def _pieces(
    store: Store, db: sqlite3.Connection, tables: list[str], block: Block
) -> Iterator[tuple[range, _Placed]]:
    """Ranges of keys, with their blobs in the blocks below. A range that lacks one is left out."""
    children = block.children(store.intervals)
    chosen = block.level - 1, children[0].number, children[-1].number
    query = "SELECT first_key FROM {} WHERE level = ? AND number BETWEEN ? AND ?"
    first_keys = sorted(key for name in tables for (key,) in db.execute(query.format(name), chosen))
    cuts = sorted({0, *first_keys[::_BLOBS_AT_ONCE], FIRST_CODE_KEY, END_OF_KEYS})
    for keys in (range(*pair) for pair in pairwise(cuts)):
        found = [
            [blob for table in tables for blob in _tiling(db, table, child, keys)]
            for child in children
        ]
        spans = (child.span(store) for child in children)
        if all(_covers(blobs, span, keys) for blobs, span in zip(found, spans, strict=True)):
            places = enumerate(found, children[0].number % 16)
            yield keys, [(place, blob) for place, blobs in places for blob in blobs]


def completed_in(
    new: range, store: Store, pool: Pool, db: sqlite3.Connection, tables: list[str]
) -> Iterator[_Rows]:
    """The rows of the blocks that end in a span. Put each list into one of `tables` at once."""
    first, stop, level = store.interval_at(new.start), store.interval_at(new.stop), 1
    while numbers := range(Block.holding(first, level).number, Block.holding(stop, level).number):
        running: deque[Future[_Rows]] = deque()
        for block in (Block(level, number) for number in numbers):
            for keys, blobs in _pieces(store, db, tables, block):
                # It replays nothing, so any interval will do, and a cluster has the last at hand.
                job = _unite, block, block.span(store), keys, blobs
                running.append(pool.submit_on(range(stop - 1, stop), *job))
                if len(running) > pool.jobs:
                    yield running.popleft().result()
        while running:
            yield running.popleft().result()
        level += 1


def drop_united_code(db: sqlite3.Connection, table: str, store: Store, new: range) -> None:
    """Most intervals run the same code, so only their unions are worth keeping."""
    first, stop = (Block.holding(store.interval_at(time), 1) for time in (new.start, new.stop))
    db.execute(
        f"DELETE FROM {table} WHERE level = 0 AND number >= ? AND number < ? AND first_key >= ?",
        (first.intervals.start, stop.intervals.start, FIRST_CODE_KEY),
    )
