"""A position in a recording. The engine keeps none: each request names its time."""

from collections.abc import Callable, Iterable

from ..engine.client import Engine
from ..engine.messages import Outcome, Triggers, TriggerSpec
from ..engine.protocol import StopReason
from ..engine.search import Searcher
from ..errors import AddressError, ArgumentError
from ..events import Event, EventKind
from ..registers import Registers
from ..store import Store
from ..text.ranges import checked_address, checked_span, checked_time, checked_vaddr, whole_number
from ..triggers import Stop, Trigger
from ..x86.control import CR4_LA57
from ..x86.entries import PageTableEntry
from ..x86.modes import Paging
from ..x86.tlb import TlbEntry

LARGEST_READ = 1 << 30
_ALL_TIMES = range(2**64 - 1)

AnyTriggers = Trigger | Iterable[Trigger]
# A trigger at each address that it has, with the times at which it has that address.
Placements = list[tuple[Trigger, range]]


def fixed_placement(trigger: Trigger) -> Placements:
    return [(trigger, _ALL_TIMES)]


class Cursor:
    """Drives an engine, which stays the caller's to close. `Machine` documents the methods.

    When a move fails, `time` stays as it was.
    """

    def __init__(
        self, store: Store, engine: Engine, place: Callable[[Trigger], Placements] = fixed_placement
    ) -> None:
        self.store = store
        self.engine = engine
        self.time = store.start
        self._place = place
        self._searcher = Searcher(store.path, engine)
        self._takes_shortcuts = True
        self._registers: tuple[int, Registers] | None = None

    def close(self) -> None:
        self._searcher.close()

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

    def step_over(self, backwards: bool, triggers: AnyTriggers, stop_on: int | None) -> Stop:
        packed = self._packed(triggers)
        return self._arrive(self.engine.step_over(self.time, backwards, packed, stop_on))

    def find(self, limit: int, triggers: AnyTriggers, stop_on: int | None = None) -> Outcome:
        """Where a run would end. The time stays as it is."""
        store = self.store
        store.refresh()
        # Like the start of a span, the limit may lie before the start of the recording.
        limit, packed = checked_span(limit, None, store).start, self._packed(triggers)
        if self._takes_shortcuts and store.interval_at(limit) != store.interval_at(self.time):
            outcome = self._searcher.run(self.time, limit, packed, stop_on)
            self.engine.seek(self._checked(outcome.time))
            return outcome
        return self.engine.run(self.time, limit, packed, stop_on)

    def _packed(self, triggers: AnyTriggers) -> Triggers:
        return self.engine.triggers(
            TriggerSpec(one.reason, one.address, one.size, one.physical, one.condition, times)
            for trigger in ([triggers] if isinstance(triggers, Trigger) else triggers)
            for one, times in self._place(trigger)
        )

    def _arrive(self, outcome: Outcome) -> Stop:
        self.store.refresh()  # the engine may have known a later end
        self.time = outcome.time
        hit = outcome.reason not in (StopReason.LIMIT, StopReason.INTERRUPTED)
        return Stop(outcome.reason, outcome.time, outcome.address if hit else None)

    # Reading.

    @property
    def regs(self) -> Registers:
        if not self._registers or self._registers[0] != self.time:
            self._registers = self.time, self.engine.state(self.time)
        return self._registers[1]

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        address = checked_address(address)
        if not 0 <= whole_number(size, "a size") <= LARGEST_READ:
            raise ArgumentError(f"a read has 0 to {LARGEST_READ} bytes, not {size}")
        return self.engine.read(self.time, address, min(size, 2**64 - address), physical)

    def read(self, vaddr: int, size: int) -> bytes:
        found = self.peek(vaddr, size)
        if len(found) < size:
            missing = self._canonical(vaddr + len(found))
            raise AddressError(f"{missing:#x} is not mapped to RAM at time {self.time}")
        return found

    def read_phys(self, address: int, size: int) -> bytes:
        found = self.peek(address, size, physical=True)
        if len(found) < size:
            raise AddressError(f"physical address {address + len(found):#x} is not RAM or ROM")
        return found

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        return self.engine.walk(self.time, self._canonical(vaddr))

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        vaddr, root = checked_address(vaddr), None if root is None else checked_address(root)
        return self.engine.translate(self.time, vaddr, root)

    def physical_address(self, vaddr: int) -> int:
        self.read(vaddr, 1)
        paddr = self.translate(vaddr)
        assert paddr is not None
        return paddr

    def tlb(self, vaddr: int | None) -> list[TlbEntry]:
        self.store.check_tlb_is_recorded()
        return self.engine.tlb(self.time, None if vaddr is None else self._canonical(vaddr))

    def _canonical(self, vaddr: int) -> int:
        paging = Paging.FIVE_LEVEL if self.regs.cr4 & CR4_LA57 else Paging.FOUR_LEVEL
        return checked_vaddr(vaddr, paging.vaddr_bits)

    def next_events(self) -> list[Event]:
        if self.time == self.store.end:
            return []
        interval = self.store.interval_at(self.time)
        return list(self.engine.events(interval, EventKind, range(self.time, self.time + 1)))
