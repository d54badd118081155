"""The stale-TLB finder's first pass. See replay/engine/passes/stale/first_uses.h."""

import struct
from collections import defaultdict, deque
from dataclasses import dataclass
from enum import IntEnum

from ...engine.client import Engine, Request
from ...engine.pool import EnginePool
from ...store import Store
from ...text.progress import progress_bar

# A loop over a stale page makes millions of uses, which say no more than its first ones do.
MOST_USES = 100_000
NEVER = 2**64 - 1
_GLOBAL = 1 << 8
_ROW = struct.Struct("<176s3Q")


class _Novelty(IntEnum):
    NEW_SUSPECT = 0
    SPOILED_AGAIN = 1
    SPOILED_TOO_OFTEN = 2


class Suspect(bytes):
    """A BwSuspect: one kind of access to one 4 KiB page, through one stale translation."""

    __slots__ = ()

    def _word(self, index: int) -> int:
        return int.from_bytes(self[8 * index : 8 * index + 8], "little")

    @property
    def table_pages(self) -> tuple[int, ...]:
        """The pages of RAM that hold its entries."""
        return struct.unpack_from("<6Q", self)

    @property
    def translation(self) -> tuple[int, bool]:
        """The key of its translation in the TLB, and whether that is global."""
        return self._word(6), bool(self._word(9) & _GLOBAL)

    @property
    def frame(self) -> int:
        return self._word(11)


@dataclass(slots=True)
class FirstUse:
    """It stands for the suspect's uses up to its next `FirstUse`, or to the interval's end."""

    suspect: Suspect
    time: int
    interval: int
    flushed: int | None
    # Past the limit, a translation that is spoiled over and over with no flush is left alone.
    is_left_out: bool


# For local and for global translations: by its key, the uses of each that is still cached.
_Cached = tuple[defaultdict[int, list[FirstUse]], ...]


def _ask(engine: Engine, interval: int, most: int) -> bytes:
    return engine.ask(Request.STALE_USES, interval, most)


def _take_flushes(reply: bytes, cached: _Cached) -> int:
    """Note the flushes of what earlier intervals used. Return where the reply's rows begin."""
    *cleared, count = struct.unpack_from("<3Q", reply)
    rows_at = 24 + 16 * count
    dropped = dict(struct.iter_unpack("<2Q", reply[24:rows_at])) if any(cached) else {}
    for pages, cleared_at in zip(cached, cleared, strict=True):
        for page in list(pages if cleared_at != NEVER else dropped.keys() & pages.keys()):
            for use in pages.pop(page):
                use.flushed = min(cleared_at, dropped.get(page, NEVER))
    return int(rows_at)


def find_first_uses(store: Store, pool: EnginePool, most: int) -> list[FirstUse]:
    """Oldest first."""
    room_for_again = max(most, MOST_USES)
    futures = deque((at, pool.submit(_ask, at, room_for_again)) for at in store.intervals)
    found: list[FirstUse] = []
    cached: _Cached = defaultdict(list), defaultdict(list)
    with progress_bar("Looking for stale uses", len(futures)) as advance:
        while futures:
            interval, future = futures.popleft()
            reply, left_out = future.result(), set()
            rows = reply[_take_flushes(reply, cached) :]
            for suspect, time, novelty, flushed in _ROW.iter_unpack(rows):
                room_for_again -= novelty == _Novelty.SPOILED_AGAIN
                if novelty == _Novelty.NEW_SUSPECT:
                    left_out.discard(suspect)
                elif suspect in left_out:
                    continue
                elif novelty == _Novelty.SPOILED_TOO_OFTEN or room_for_again < 0:
                    left_out.add(suspect)
                use = FirstUse(Suspect(suspect), time, interval, flushed, suspect in left_out)
                if flushed == NEVER:
                    page, is_global = use.suspect.translation
                    cached[is_global][page].append(use)
                    use.flushed = None
                found.append(use)
            advance(1)
    return found
