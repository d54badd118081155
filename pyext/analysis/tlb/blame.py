"""The stale-TLB finder's second pass: which store made each translation stale.

It replays only the intervals that can hold those stores, so it needs no index.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.messages import Clue, Culprit, Suspect
from ...engine.pool import EnginePool
from ...engine.protocol import ClueKind
from ...store import Store
from ...text.progress import progress_bar
from ...x86.entries import PteChange, Writer, page_of
from .first_uses import FirstUse

# By suspect and interval, oldest first.
_Clues = dict[tuple[Suspect, int], list[Clue]]


class Blame(NamedTuple):
    """The store behind a use. `table` is set if a stale upper entry led the use to that table.

    If the store `is_before_start`, `culprit` is only a stand-in for it.
    """

    culprit: Culprit
    table: int | None
    is_before_start: bool


def _clues_in(engine: Engine, interval: int, until: int, suspects: list[Suspect]) -> _Clues:
    return {
        (suspect, interval): sorted(clues, key=lambda clue: clue[:2])
        for suspect, clues in zip(
            suspects, engine.stale_blame(interval, until, suspects), strict=True
        )
    }


class _Search:
    """Goes back from a use through the clues, an interval at a time, until one settles it."""

    def __init__(self, use: FirstUse) -> None:
        self.use = use
        self.interval = use.interval
        self.culprit: Culprit | None = None
        self.is_before_start = False

    def is_settled_by(self, clues: list[Clue]) -> bool:
        for at in reversed(range(bisect_left(clues, self.use.time, key=lambda clue: clue.time))):
            if clues[at].kind == ClueKind.CACHED:
                return True
            if clues[at].kind == ClueKind.WALK_CHANGED:
                self.culprit = clues[at].culprit
                return True
            self.culprit = self.culprit or clues[at].culprit
        return False


def _gather(pool: EnginePool, searches: list[_Search]) -> _Clues:
    suspects: defaultdict[int, set[Suspect]] = defaultdict(set)
    until = {}
    for search in searches:
        suspects[search.interval].add(search.use.suspect)
        until[search.interval] = search.use.time
    futures = [pool.submit(_clues_in, at, until[at], list(suspects[at])) for at in sorted(suspects)]
    clues: _Clues = {}
    with progress_bar("Looking for the stores", len(futures)) as advance:
        for future in futures:
            clues |= future.result()
            advance(1)
    return clues


def _blames(searches: list[_Search]) -> Iterator[Blame | None]:
    """A translation that was stale from the start has the blame of the walk that cached it."""
    by_walk: dict[tuple[int, int, int], Blame | None] = {}
    for search in searches:
        suspect, culprit = search.use.suspect, search.culprit
        if suspect.leads_to_table:
            blame = culprit and Blame(culprit, suspect.frame, search.is_before_start)
            by_walk[suspect.cpu, suspect.page, suspect.reached] = blame
            yield blame
        elif culprit:
            yield Blame(culprit, None, search.is_before_start)
        elif search.use.is_left_out:
            yield None
        else:
            yield by_walk.get((suspect.cpu, suspect.page, suspect.cached_entry))


def _blame_the_past(store: Store, searches: list[_Search]) -> None:
    """Of searches that reached the start with no store, settle those that were stale by then."""
    if not searches:
        return
    # As after DMA, there is no writer to follow, so the last pass just lists the uses.
    stand_in = Culprit(PteChange(store.start, 0, 0, 0, 1, 0, 0, Writer.DMA), ())
    with closing(Engine(store.path)) as engine:
        _running, present = engine.cpus(store.start)
        stale = {
            (cpu, held.vaddr, held.entry)
            for cpu in present
            for held in engine.tlb(store.start, cpu=cpu)
            if held.lost
        }
    for search in searches:
        suspect = search.use.suspect
        if (suspect.cpu, page_of(suspect.cached_page), suspect.cached_entry) in stale:
            search.culprit, search.is_before_start = stand_in, True


def find_blames(store: Store, pool: EnginePool, uses: list[FirstUse]) -> list[Blame | None]:
    """A use has none if no store is to blame, as when a global page outlives its tables."""

    @cache
    def last_written(page: int, before: int) -> int:
        versions = store.page_versions(page, before, before)
        return max((stored for stored, _content in versions), default=0) - 1

    everything = [_Search(use) for use in uses]
    searches = [search for search in everything if not search.use.is_left_out]
    unexplained = []
    while searches:
        clues = _gather(pool, searches)
        searches = [i for i in searches if not i.is_settled_by(clues[i.use.suspect, i.interval])]
        for search in searches:
            pages = search.use.suspect.table_pages
            search.interval = max(last_written(page, search.interval) for page in pages)
        unexplained += [i for i in searches if i.interval < store.intervals.start and not i.culprit]
        searches = [search for search in searches if search.interval >= store.intervals.start]
    _blame_the_past(store, unexplained)
    return list(_blames(everything))
