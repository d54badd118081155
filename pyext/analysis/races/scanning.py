"""Replays the parts of a recording in which CPUs take turns, and gathers their racing pairs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.messages import RacingPair
from ...engine.pool import EnginePool
from ...events import EventKind
from ...store import Store
from ...text.progress import progress_bar

# Two accesses that are further apart than this may be missed. It is many rounds of turns.
_REACH = 20_000_000
# Each part is replayed by itself, from _REACH steps before its start.
_LONGEST_PART = 10 * _REACH


class _Part(NamedTuple):
    since: int
    span: range


def _switches_in(engine: Engine, interval: int, span: range) -> list[int]:
    """Only the first and the last of each _REACH steps, since there can be millions."""
    times = [event.time for event in engine.events(interval, [EventKind.SWITCH], span)]
    firsts = {time // _REACH: time for time in reversed(times)}
    lasts = {time // _REACH: time for time in times}
    return sorted({*firsts.values(), *lasts.values()})


def _switches(store: Store, pool: EnginePool, span: range) -> list[int]:
    listings = [pool.submit(_switches_in, interval, span) for interval in store.intervals]
    return [time for listing in listings for time in listing.result()]


def _shared_spans(switches: Sequence[int], span: range) -> list[range]:
    """The second access of a pair comes within reach after a switch."""
    found: list[range] = []
    for time in switches:
        start = found.pop().start if found and time <= found[-1].stop + _REACH else time
        found.append(range(start, min(time + _REACH, span.stop)))
    return found


def _parts(switches: Sequence[int], span: range) -> Iterator[_Part]:
    for shared in _shared_spans(switches, span):
        size = -(-len(shared) // -(-len(shared) // _LONGEST_PART))
        for start in shared[::size]:
            yield _Part(
                max(start - _REACH, span.start), range(start, min(start + size, shared.stop))
            )


def racing_pairs(
    store: Store, span: range, stalls: Sequence[int], jobs: int | None
) -> list[RacingPair]:
    span = range(span.start, min(span.stop, store.end))
    with EnginePool(store.path, jobs) as pool:
        # A stall can be of any length, and a hunt's recording is short.
        parts = [_Part(span.start, span)] if stalls else _parts(_switches(store, pool, span), span)
        scans = [pool.submit(Engine.races, since, part, stalls) for since, part in parts]
        found = []
        with progress_bar("Looking for races", len(scans)) as advance:
            for scan in scans:
                found += scan.result()
                advance(1)
    return found
