"""Shrinks a failing schedule to the stalls that matter. The failure must stay the same."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations

from .runs import NO_CODE, USUAL_TURN, Outcome, Schedule, Stall

# Runs these in order, and returns the first that fails in the same way.
FirstFailing = Callable[[Iterable[Schedule]], Outcome | None]

# Taking a stall away moves all later steps, so a pair may need other turns to fail by itself.
_OTHER_TURNS = 4
_MOST_FOR_PAIRS = 6
_SHORTEST_NS = 1_000


def _with_fewer(schedule: Schedule, longest_ns: int) -> Iterator[Schedule]:
    """The smallest come first. The stalls nearest to the failure are the likeliest to matter."""
    stalls = schedule.stalls

    def only(*kept: Stall, turn_seed: int = schedule.turn_seed) -> Schedule:
        return replace(schedule, stalls=kept, turn_seed=turn_seed)

    def longest(stall: Stall) -> Stall:
        return stall._replace(ns=max(stall.ns, longest_ns))

    if stalls:
        yield only()
    if len(stalls) < 2:
        return
    yield from (only(longest(stall)) for stall in reversed(stalls))
    size = len(stalls) // 2
    while size:
        yield from (only(*stalls[:at], *stalls[at + size :]) for at in range(0, len(stalls), size))
        size //= 2
    for stall in reversed(stalls):
        if stall.code != NO_CODE and stall.hit > 1:
            yield only(longest(stall._replace(hit=1)))
    if len(stalls) <= _MOST_FOR_PAIRS:
        for count in range(1, min(len(stalls), 3)):
            for turn_seed in range(_OTHER_TURNS):
                for kept in combinations(stalls[::-1], count):
                    yield only(*map(longest, kept[::-1]), turn_seed=turn_seed)


def _with_shorter(schedule: Schedule, index: int) -> Iterator[Schedule]:
    before, (stall, *after) = schedule.stalls[:index], schedule.stalls[index:]
    ns = _SHORTEST_NS
    while 2 * ns <= stall.ns:
        yield replace(schedule, stalls=(*before, stall._replace(ns=ns), *after))
        ns *= 4


def shrink(failed: Outcome, longest_ns: int, first_failing: FirstFailing) -> Iterator[Outcome]:
    """Yields ever simpler failures, so that the caller may stop at any time."""
    best = failed
    while simpler := first_failing(_with_fewer(best.as_it_happened, longest_ns)):
        yield (best := simpler)
    schedule = best.as_it_happened
    if schedule.stalls and schedule.turn != USUAL_TURN:
        yield (best := first_failing([replace(schedule, turn=USUAL_TURN)]) or best)
    for index in range(len(schedule.stalls)):
        if index < len((schedule := best.as_it_happened).stalls):
            yield (best := first_failing(_with_shorter(schedule, index)) or best)
