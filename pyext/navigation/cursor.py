"""A position in a recording. The engine keeps none: each request names its time."""

from collections.abc import Callable, Iterable

from ..engine.client import Engine
from ..engine.messages import Outcome, Roster, Triggers, TriggerSpec
from ..engine.protocol import Entering, StopReason
from ..engine.search import Searcher
from ..errors import ArgumentError
from ..events import Event, EventKind
from ..store import Store
from ..store.written_bytes import WrittenBytes
from ..text.ranges import checked_span, checked_time
from ..triggers import Stop, Trigger, checked_cpu, shared_times
from .reading import CpuReader

_ALL_TIMES = range(2**64 - 1)

AnyTriggers = Trigger | Iterable[Trigger]
# A trigger at each address that it has, with the times at which it has that address.
Placements = list[tuple[Trigger, range]]


def fixed_placement(trigger: Trigger) -> Placements:
    return [(trigger, _ALL_TIMES)]


class Cursor(CpuReader):
    """Drives an engine, which stays the caller's to close. `Machine` documents the methods.

    When a move fails, `time` stays as it was.
    """

    def __init__(
        self, store: Store, engine: Engine, place: Callable[[Trigger], Placements] = fixed_placement
    ) -> None:
        super().__init__(self, None)
        self.store = store
        self.engine = engine
        self.time = store.start
        self._place = place
        self._writes = WrittenBytes(store)
        self._searcher = Searcher(store.path, engine, self._writes)
        self._takes_shortcuts = True
        self._waypoint_steps = store.waypoint_steps if store.fact("accel") == "kvm" else None
        self._roster: tuple[int, Roster] | None = None
        self._readers: dict[int, CpuReader] = {}

    def close(self) -> None:
        self._searcher.close()
        self._writes.close()

    def take_shortcuts(self, take: bool) -> None:
        self.engine.keep_snapshots(bool(take))
        self._takes_shortcuts = take

    # Moving.

    def _checked(self, time: int) -> int:
        self.store.refresh()
        return checked_time(time, self.store)

    def seek(self, time: int) -> None:
        time = self._checked(time)
        self.engine.seek(time)
        self.time = time

    def run(self, limit: int, triggers: AnyTriggers = (), stop_on: int | None = None) -> Stop:
        return self._arrive(self.find(limit, triggers, stop_on))

    def step_over(
        self,
        backwards: bool,
        triggers: AnyTriggers,
        stop_on: int | None,
        cpu: int | None = None,
        enters: Entering = Entering.NOTHING,
    ) -> Stop:
        packed, cpu = self._packed(triggers), self._checked_cpu(cpu)
        return self._arrive(
            self.engine.step_over(self.time, backwards, packed, stop_on, cpu, enters)
        )

    def _checked_cpu(self, cpu: int | None) -> int | None:
        return None if cpu is None else checked_cpu(cpu, self.store.cpus)

    def find(self, limit: int, triggers: AnyTriggers, stop_on: int | None = None) -> Outcome:
        """Where a run would end. The time stays as it is."""
        store = self.store
        store.refresh()
        # Like the start of a span, the limit may lie before the start of the recording.
        limit, packed = checked_span(limit, None, store).start, self._packed(triggers)
        if self._takes_shortcuts and self._may_skip_to(limit):
            outcome = self._searcher.run(self.time, limit, packed, stop_on)
            # This also takes the engine there.
            return outcome._replace(cpu=self.engine.cpus(self._checked(outcome.time)).running)
        return self.engine.run(self.time, limit, packed, stop_on)

    def _may_skip_to(self, limit: int) -> bool:
        """Whether a checkpoint or a waypoint lies on the way."""
        store = self.store
        return store.interval_at(limit) != store.interval_at(self.time) or (
            self._waypoint_steps is not None and abs(limit - self.time) > self._waypoint_steps
        )

    def _packed(self, triggers: AnyTriggers) -> Triggers:
        listed = [triggers] if isinstance(triggers, Trigger) else list(triggers)
        if any(one.thread is not None for one in listed):
            raise ArgumentError("a trigger for one thread needs a run of `Recording.process`")
        return self.engine.triggers(
            TriggerSpec(
                one.reason,
                one.address,
                one.size,
                one.physical,
                one.condition,
                times if one.times is None else shared_times(times, one.times),
                self._checked_cpu(one.cpu),
                one.root,
            )
            for trigger in listed
            for one, times in self._place(trigger)
        )

    def _arrive(self, outcome: Outcome) -> Stop:
        self.store.refresh()  # the engine may have known a later end
        self.time = outcome.time
        hit = outcome.reason not in (StopReason.LIMIT, StopReason.INTERRUPTED)
        return Stop(outcome.reason, outcome.time, outcome.address if hit else None, outcome.cpu)

    # Reading.

    @property
    def roster(self) -> Roster:
        if not self._roster or self._roster[0] != self.time:
            self._roster = self.time, self.engine.cpus(self.time)
        return self._roster[1]

    @property
    def cpu(self) -> int:
        return self.roster.running if self.store.cpus > 1 else 0

    def on(self, cpu: int | None) -> CpuReader:
        """Reads through that CPU at whatever time the cursor has, or through the running one."""
        if cpu is None:
            return self
        if cpu not in self._readers:
            self._readers[cpu] = CpuReader(self, cpu)
        return self._readers[cpu]

    def next_events(self) -> list[Event]:
        if self.time == self.store.end:
            return []
        interval = self.store.interval_at(self.time)
        return list(self.engine.events(interval, EventKind, range(self.time, self.time + 1)))
