"""The course of a hunt: a first run with no stall, the search, and the shrinking."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count

from ..engine.protocol import Purpose, RunEnd
from ..errors import ArgumentError, Error
from . import planner, shrinking
from .crew import Crew
from .guest import Guest
from .runs import NO_CODE, Limits, Order, Outcome, Schedule
from .wording import ended_without

_FIRST_LIMITS = Limits(steps=10**10, ns=600 * 10**9)
# As in replay/engine/record/hunt/steady.h.
_NS_PER_STEP = 4
# Later runs get this many times what the first took, and at least the floor. It is long enough
# for Linux to report a soft lockup.
_PATIENCE = 20
_FLOOR = Limits(steps=200_000_000, ns=30 * 10**9)


class Search:
    """After each step, `runs` and `failure` say how far it has got."""

    def __init__(self, guest: Guest, crew: Crew, steps: int | None) -> None:
        self.runs = 0
        # The instructions at which a CPU has been stalled.
        self.places: set[int] = set()
        self.failure: Outcome | None = None
        self._guest, self._crew, self._steps = guest, crew, steps

    def _has_failed(self, outcome: Outcome) -> bool:
        return outcome.verdict.text not in self._guest.passes

    def make_first_run(self) -> Outcome:
        """It is made again by every engine, which boots them all, and tests the rewinding."""
        limits = _FIRST_LIMITS._replace(steps=self._steps or _FIRST_LIMITS.steps)
        order = Order(Schedule(), limits)
        learning = replace(order, purpose=Purpose.LEARN)
        outcomes = self._crew.outcomes([order, learning, *[order] * (self._crew.jobs - 1)])
        first = next(outcomes)
        if first.verdict.end is not RunEnd.TEXT:
            hint = "; --steps raises the limit" * (first.steps >= limits.steps)
            message = ended_without("the first run, with no stall", first, self._guest.texts)
            raise ArgumentError(message + hint)
        learned = next(outcomes)
        if any(outcome.digest != first.digest for outcome in (learned, *outcomes)):
            raise Error("the machine cannot be rewound: two runs with one schedule have differed")
        self.runs = 1
        self.failure = first if self._has_failed(first) else None
        self._planner = planner.Planner(self._guest.seed, learned)
        self._limits = Limits(
            self._steps or max(_PATIENCE * first.steps, _FLOOR.steps),
            max(_PATIENCE * first.ns, _FLOOR.ns),
        )
        return first

    def _order(self, schedule: Schedule, purpose: Purpose = Purpose.TRY) -> Order:
        """A CPU that is kept busy by another's stall has not hung. A stall may have two waits."""
        spare = 2 * sum(stall.ns for stall in schedule.stalls) // _NS_PER_STEP
        return Order(schedule, self._limits._replace(steps=self._limits.steps + spare), purpose)

    def search(self, most_runs: int | None, advance: Callable[[int], None]) -> None:
        lessons: deque[tuple[int, Outcome]] = deque()

        def orders() -> Iterator[Order | None]:
            for run in range(1, most_runs) if most_runs else count(1):
                while self.runs <= planner.last_known(run):
                    yield None
                while lessons and lessons[0][0] <= planner.last_known(run):
                    self._planner.learn(lessons.popleft()[1])
                purpose = Purpose.LEARN if planner.learns(run) else Purpose.TRY
                yield self._order(self._planner.schedule(), purpose)

        with closing(self._crew.outcomes(orders())) as outcomes:
            for outcome in outcomes:
                if outcome.chances:
                    lessons.append((self.runs, outcome))
                self.runs += 1
                self.places |= {stall.code for stall in outcome.as_it_happened.stalls} - {NO_CODE}
                advance(1)
                if self._has_failed(outcome):
                    self.failure = outcome
                    return

    def shrink(self, advance: Callable[[int], None]) -> None:
        failure = self.failure
        assert failure

        def first_failing(schedules: Iterable[Schedule]) -> Outcome | None:
            orders = map(self._order, schedules)
            with closing(self._crew.outcomes(orders)) as outcomes:
                for outcome in outcomes:
                    advance(1)
                    if outcome.verdict == failure.verdict:
                        return outcome
            return None

        for simpler in shrinking.shrink(failure, self._planner.longest_ns, first_failing):
            self.failure = simpler
