"""Finds the accesses that went through stale translations, and the stores that were never flushed.

The first pass replays every interval and finds the uses. The second replays only those that can
hold the stores, so the finder needs no index.
"""

import struct
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import NamedTuple

from ..engine.client import Engine, Request
from ..engine.pool import EnginePool
from ..paging.entries import PteChange, Writer
from ..progress import progress_bar
from ..store import Store
from .entries import Loss, check_tlb_is_recorded, loss_numbered

# A loop over a stale page makes millions of uses, which say no more than its first ones do.
MOST_USES = 100_000
# A BwSuspect, of which only the pages of RAM at its start are read here.
_SUSPECT = struct.Struct("<6Q112x")


class Access(StrEnum):
    """In the order of the engine's numbers."""

    READ = "read"
    WRITE = "write"
    FETCH = "fetch"


@dataclass(frozen=True, slots=True)
class StaleUse:
    """An access through a cached translation that the page tables no longer uphold.

    `cached` is the leaf entry as the TLB held it, and `current` is the last entry of a walk at
    `time`. `change` is the store that made the translation stale, and was never flushed.
    """

    time: int
    rip: int
    cr3: int
    vaddr: int
    access: Access
    lost: Loss
    cached: int
    current: int
    change: PteChange

    def __repr__(self) -> str:
        in_hex = (f"{name}={getattr(self, name):#x}" for name in "rip vaddr cached current".split())
        return (
            f"StaleUse(time={self.time}, {', '.join(in_hex)}, access={str(self.access)!r}, "
            f"lost={str(self.lost)!r}, change={self.change!r})"
        )


class _Use(NamedTuple):
    suspect: bytes
    time: int
    rip: int
    cr3: int
    vaddr: int
    access: int
    lost: int
    cached: int
    current: int
    first: int


class _Twist(IntEnum):
    CACHED = 0
    WALK_SPOILED = 1
    LEAF_SPOILED = 2


class _Clue(NamedTuple):
    time: int
    twist: _Twist
    change: PteChange


# By suspect and interval, oldest first.
_Clues = dict[tuple[bytes, int], list[_Clue]]


def _uses_in(engine: Engine, interval: int, most: int) -> bytes:
    return engine.ask(Request.STALE_USES, interval, most)


def _parse_uses(reply: bytes) -> Iterable[_Use]:
    end = 8 + int.from_bytes(reply[:8], "little") * _SUSPECT.size
    suspects = [reply[at : at + _SUSPECT.size] for at in range(8, end, _SUSPECT.size)]
    return (_Use(suspects[row[0]], *row[1:]) for row in struct.iter_unpack("<10Q", reply[end:]))


def _find_uses(store: Store, pool: EnginePool, most: int) -> list[_Use]:
    uses: list[_Use] = []
    futures = deque(pool.submit(_uses_in, interval, most) for interval in store.intervals)
    with progress_bar("Looking for stale uses", len(futures)) as advance:
        while futures:
            for use in _parse_uses(futures.popleft().result()):
                if len(uses) < most or use.first:
                    uses.append(use)
            advance(1)
    return uses


def _clues_in(engine: Engine, interval: int, until: int, suspects: list[bytes]) -> _Clues:
    reply = engine.ask(Request.STALE_BLAME, interval, until, records=b"".join(suspects))
    clues: _Clues = {(suspect, interval): [] for suspect in suspects}
    for row in struct.iter_unpack("<11Q", reply):
        number, twist, entry, time, _turn, level, old, new, writer, rip, cr3 = row
        change = PteChange(time, rip, cr3, entry, level, old, new, list(Writer)[writer])
        clues[suspects[number], interval].append(_Clue(time, _Twist(twist), change))
    for found in clues.values():
        found.sort(key=lambda clue: (clue.time, clue.twist))
    return clues


def _interval_writing(store: Store, suspect: bytes, before: int) -> int:
    """The last interval before that one in which a table of the suspect was written, if any."""
    query = (
        "SELECT coalesce(max(checkpoint), 0) FROM page_versions WHERE page = ? AND checkpoint <= ?"
    )
    latest: int = max(store.rows(query, page, before)[0][0] for page in _SUSPECT.unpack(suspect))
    return latest - 1 if latest > store.intervals.start else -1


class _Inquiry:
    """Goes back from a use through the clues, an interval at a time, until one settles it."""

    def __init__(self, use: _Use, interval: int) -> None:
        self.use = use
        self.interval = interval
        self.culprit: PteChange | None = None

    def is_settled_by(self, clues: list[_Clue]) -> bool:
        for at in reversed(range(bisect_left(clues, self.use.time, key=lambda clue: clue.time))):
            if clues[at].twist is _Twist.CACHED:
                return True
            if clues[at].twist is _Twist.WALK_SPOILED:
                self.culprit = clues[at].change
                return True
            self.culprit = self.culprit or clues[at].change
        return False


def _gather(pool: EnginePool, inquiries: list[_Inquiry]) -> _Clues:
    suspects: defaultdict[int, set[bytes]] = defaultdict(set)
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


def _settle(store: Store, pool: EnginePool, inquiries: list[_Inquiry]) -> None:
    while inquiries:
        clues = _gather(pool, inquiries)
        earlier: dict[tuple[bytes, int], int] = {}
        for inquiry in inquiries:
            key = inquiry.use.suspect, inquiry.interval
            if inquiry.is_settled_by(clues[key]):
                inquiry.interval = -1
            else:
                if key not in earlier:
                    earlier[key] = _interval_writing(store, *key)
                inquiry.interval = earlier[key]
        inquiries = [inquiry for inquiry in inquiries if inquiry.interval >= 0]


def find(store: Store, jobs: int | None, most: int) -> list[StaleUse]:
    check_tlb_is_recorded(store)
    with EnginePool(store.path, jobs) as pool:
        uses = _find_uses(store, pool, most)
        inquiries = [_Inquiry(use, store.interval_at(use.time)) for use in uses]
        _settle(store, pool, inquiries)
    accesses = list(Access)
    found: list[StaleUse] = []
    stores = set()
    for inquiry in inquiries:
        use, change = inquiry.use, inquiry.culprit
        # A global page that outlives its address space disagrees with the next, with no culprit.
        if change and (len(found) < most or change not in stores):
            stores.add(change)
            access, lost = accesses[use.access], loss_numbered(use.lost)
            place = use.time, use.rip, use.cr3, use.vaddr
            found.append(StaleUse(*place, access, lost, use.cached, use.current, change))
    return found
