"""Finds the accesses that went through stale translations, and judges the stores behind them."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing

from ...engine.client import Engine
from ...engine.pool import EnginePool
from ...engine.protocol import StaleVerdict
from ...recorder.ending import BY_THE_GUEST
from ...store import Store
from .blame import find_blames
from .first_uses import find_first_uses
from .verdicts import Allocator, StaleUse, judge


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
) -> list[StaleUse]:
    """All of them, with those in flight."""
    store.check_tlb_is_recorded()
    with EnginePool(store.path, jobs) as pool:
        uses = find_first_uses(store, pool, most)
        blamed = list(zip(uses, find_blames(store, pool, uses), strict=True))
    times = [blame.culprit.change.time for _use, blame in blamed if blame]
    if not times:
        return []
    guest_ended = store.fact("ended_by") in BY_THE_GUEST
    with closing(Engine(store.path)) as engine:
        found = judge(store, engine, blamed, allocator_at(max(times)), guest_ended, most)
    return _limited(found, most)
