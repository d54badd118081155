"""Finds the accesses that went through stale translations, and judges the stores behind them."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.pool import EnginePool
from ...engine.protocol import Access, StaleVerdict
from ...recorder.ending import BY_THE_GUEST
from ...store import Store
from .blame import find_blames
from .first_uses import find_first_uses
from .verdicts import Allocator, StaleUse, judge


class UnjudgedUse(NamedTuple):
    """A use of an entry that was already stale when the recording began."""

    time: int
    cpu: int
    rip: int
    access: Access
    vaddr: int


class StaleSearch(NamedTuple):
    """`uses` includes those in flight. Both lists are in the order of time."""

    uses: list[StaleUse]
    unjudged: list[UnjudgedUse]


class _NoAllocator:
    @property
    def freeing_code(self) -> list[tuple[int, int]]:
        return []

    def descriptor(self, _frame: int, /) -> tuple[int, int]:
        return 0, 0


def _limited(uses: list[StaleUse], most: int) -> list[StaleUse]:
    """The findings and the uses in flight are counted apart, so that neither hides the other."""
    counts: Counter[bool] = Counter()
    kept, shown = [], set()
    for use in uses:
        in_flight = use.verdict is StaleVerdict.IN_FLIGHT
        counts[in_flight] += 1
        if counts[in_flight] <= most or (use.change, use.verdict) not in shown:
            shown.add((use.change, use.verdict))
            kept.append(use)
    return kept


def find(
    store: Store, jobs: int | None, most: int, allocator_at: Callable[[int], Allocator]
) -> StaleSearch:
    store.check_tlb_is_recorded()
    with EnginePool(store.path, jobs) as pool:
        uses = find_first_uses(store, pool, most)
        blames = find_blames(store, pool, uses)
    guest_ended = store.fact("ended_by") in BY_THE_GUEST

    def listed(before_start: bool) -> list[StaleUse]:
        chosen = [one if one and one.is_before_start == before_start else None for one in blames]
        times = [blame.culprit.change.time for blame in chosen if blame]
        if not times:
            return []
        allocator = _NoAllocator() if before_start else allocator_at(max(times))
        with closing(Engine(store.path)) as engine:
            blamed = list(zip(uses, chosen, strict=True))
            return judge(store, engine, blamed, allocator, guest_ended, most)

    return StaleSearch(
        _limited(listed(before_start=False), most),
        [UnjudgedUse(u.time, u.cpu, u.rip, u.access, u.vaddr) for u in listed(before_start=True)],
    )
