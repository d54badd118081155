"""The stale-TLB finder's second pass: which store made each translation stale.

It replays only the intervals that can hold those stores, so it needs no index.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import cache

from ...engine.client import Engine
from ...engine.messages import Clue, Culprit, Suspect
from ...engine.pool import EnginePool
from ...engine.protocol import Twist
from ...store import Store
from ...text.progress import progress_bar
from .first_uses import FirstUse

# By suspect and interval, oldest first.
_Clues = dict[tuple[Suspect, int], list[Clue]]


def _clues_in(engine: Engine, interval: int, until: int, suspects: list[Suspect]) -> _Clues:
    return {
        (suspect, interval): sorted(clues, key=lambda clue: clue[:2])
        for suspect, clues in zip(
            suspects, engine.stale_blame(interval, until, suspects), strict=True
        )
    }


class _Inquiry:
    """Goes back from a use through the clues, an interval at a time, until one settles it."""

    def __init__(self, use: FirstUse) -> None:
        self.use = use
        self.interval = use.interval
        self.culprit: Culprit | None = None

    def is_settled_by(self, clues: list[Clue]) -> bool:
        for at in reversed(range(bisect_left(clues, self.use.time, key=lambda clue: clue.time))):
            if clues[at].twist == Twist.CACHED:
                return True
            if clues[at].twist == Twist.WALK_SPOILED:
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
