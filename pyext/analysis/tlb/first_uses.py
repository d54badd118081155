"""The stale-TLB finder's first pass. See replay/engine/passes/stale/first_uses.h."""

from collections import defaultdict, deque
from dataclasses import dataclass

from ...engine.client import Engine
from ...engine.messages import FirstUses, Suspect
from ...engine.pool import EnginePool
from ...engine.protocol import ANY_PCID_IN_SCOPE, NEVER, Novelty
from ...store import Store
from ...text.progress import progress_bar

# A loop over a stale page makes millions of uses, which say no more than its first ones do.
MOST_USES = 100_000


@dataclass(slots=True)
class FirstUse:
    """It stands for the suspect's uses up to its next `FirstUse`, or to the interval's end."""

    suspect: Suspect
    time: int
    interval: int
    flushed: int | None
    # Past the limit, a translation that goes stale over and over with no flush is left out.
    is_left_out: bool


# By scope and page, the uses of each translation that is still cached.
_Cached = defaultdict[int, defaultdict[int, list[FirstUse]]]


def _note_flushes(reply: FirstUses, cached: _Cached) -> None:
    """Note the flushes of what earlier intervals used."""
    for scope, pages in cached.items():
        dropped = reply.flushes.get(scope, {})
        of_any_pcid = reply.flushes.get(scope | ANY_PCID_IN_SCOPE, {})
        cleared_at = min(dropped.get(0, NEVER), of_any_pcid.get(0, NEVER))
        for page in list(pages if cleared_at != NEVER else dropped.keys() & pages.keys()):
            for use in pages.pop(page):
                use.flushed = min(cleared_at, dropped.get(page, NEVER))


def find_first_uses(store: Store, pool: EnginePool, most: int) -> list[FirstUse]:
    """Oldest first."""
    room_for_again = max(most, MOST_USES)
    futures = deque(
        (at, pool.submit(Engine.stale_uses, at, room_for_again)) for at in store.intervals
    )
    found: list[FirstUse] = []
    cached: _Cached = defaultdict(lambda: defaultdict(list))
    with progress_bar("Looking for stale uses", len(futures)) as advance:
        while futures:
            interval, future = futures.popleft()
            reply, left_out = future.result(), set()
            _note_flushes(reply, cached)
            for suspect, time, novelty, scope, flushed in reply.uses:
                room_for_again -= novelty == Novelty.STALE_AGAIN
                if novelty == Novelty.NEW_SUSPECT:
                    left_out.discard(suspect)
                elif suspect in left_out:
                    continue
                elif novelty == Novelty.STALE_TOO_OFTEN or room_for_again < 0:
                    left_out.add(suspect)
                use = FirstUse(Suspect(suspect), time, interval, flushed, suspect in left_out)
                if flushed == NEVER:
                    cached[scope][use.suspect.cached_page].append(use)
                    use.flushed = None
                found.append(use)
            advance(1)
    return found
