"""The stale-TLB finder's second pass: which store made each translation stale.

It replays only the intervals that can hold those stores, so it needs no index.
"""

import struct
from bisect import bisect_left
from collections import defaultdict
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from ...engine.client import Engine, Request
from ...engine.pool import EnginePool
from ...store import Store
from ...text.progress import progress_bar
from ...x86.entries import PteChange, Writer
from .first_uses import FirstUse, Suspect

_WRITERS = list(Writer)


class Culprit(NamedTuple):
    """A store. One of `stack_words` is usually the address to which its function returns."""

    change: PteChange
    stack_words: tuple[int, ...]


class _Twist(IntEnum):
    CACHED = 0
    WALK_SPOILED = 1
    LEAF_SPOILED = 2


class _Clue(NamedTuple):
    time: int
    twist: int
    culprit: Culprit | None


# By suspect and interval, oldest first.
_Clues = dict[tuple[Suspect, int], list[_Clue]]


def _clues_in(engine: Engine, interval: int, until: int, suspects: list[Suspect]) -> _Clues:
    reply = engine.ask(Request.STALE_BLAME, interval, until, records=b"".join(suspects))
    clues: _Clues = {(suspect, interval): [] for suspect in suspects}
    for row in struct.iter_unpack("<13Q", reply):
        number, twist, entry, time, _turn, level, old, new, writer, rip, cr3 = row[:11]
        culprit = None
        if twist != _Twist.CACHED:
            change = PteChange(time, rip, cr3, entry, level, old, new, _WRITERS[writer])
            culprit = Culprit(change, row[11:])
        clues[suspects[number], interval].append(_Clue(time, twist, culprit))
    for found in clues.values():
        found.sort(key=lambda clue: clue[:2])
    return clues


class _Inquiry:
    """Goes back from a use through the clues, an interval at a time, until one settles it."""

    def __init__(self, use: FirstUse) -> None:
        self.use = use
        self.interval = use.interval
        self.culprit: Culprit | None = None

    def is_settled_by(self, clues: list[_Clue]) -> bool:
        for at in reversed(range(bisect_left(clues, self.use.time, key=lambda clue: clue.time))):
            if clues[at].twist == _Twist.CACHED:
                return True
            if clues[at].twist == _Twist.WALK_SPOILED:
                self.culprit = clues[at].culprit
                return True
            self.culprit = self.culprit or clues[at].culprit
        return False


def _gather(pool: EnginePool, inquiries: list[_Inquiry]) -> _Clues:
    suspects: defaultdict[int, set[Suspect]] = defaultdict(set)
    until = {}
    for inquiry in inquiries:
        suspects[inquiry.interval].add(inquiry.use.suspect)
        until[inquiry.interval] = inquiry.use.time
    futures = [pool.submit(_clues_in, at, until[at], list(suspects[at])) for at in sorted(suspects)]
    clues: _Clues = {}
    with progress_bar("Looking for the stores", len(futures)) as advance:
        for future in futures:
            clues |= future.result()
            advance(1)
    return clues


def find_culprits(store: Store, pool: EnginePool, uses: list[FirstUse]) -> list[Culprit | None]:
    """A global page that outlives its address space disagrees with the next, and has no culprit."""

    @cache
    def last_written(page: int, before: int) -> int:
        versions = store.page_versions(page, before, before)
        return max((stored for stored, _content in versions), default=0) - 1

    everything = [_Inquiry(use) for use in uses]
    inquiries = [inquiry for inquiry in everything if not inquiry.use.is_left_out]
    while inquiries:
        clues = _gather(pool, inquiries)
        inquiries = [i for i in inquiries if not i.is_settled_by(clues[i.use.suspect, i.interval])]
        for inquiry in inquiries:
            pages = inquiry.use.suspect.table_pages
            inquiry.interval = max(last_written(page, inquiry.interval) for page in pages)
        inquiries = [inquiry for inquiry in inquiries if inquiry.interval >= store.intervals.start]
    return [inquiry.culprit for inquiry in everything]
