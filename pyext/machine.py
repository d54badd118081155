"""A replayed machine, which can stand at any time of its recording."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from .analysis.bisection import first_true
from .engine.client import Engine
from .engine.conditions import Condition
from .engine.messages import Outcome, Triggers, TriggerSpec
from .engine.protocol import StopReason as StopReason
from .engine.search import Searcher
from .errors import AddressError, ArgumentError
from .events import Event, EventKind
from .registers import Registers
from .store import Store
from .symbols.table import Symbol, Symbols
from .text.ranges import checked_address, checked_span, checked_time, checked_vaddr, whole_number
from .x86.disassembly import LONGEST_INSTRUCTION, Instruction, decode
from .x86.entries import PageTableEntry, Writer
from .x86.tlb import TlbEntry

if TYPE_CHECKING:
    import drgn

    from .linux.kernel import Kernel

LARGEST_READ = 1 << 30
LARGEST_WATCH = 1 << 20
MOST_INSTRUCTIONS = 100_000
_PAGE = 4096
_CR4_LA57 = 1 << 12
_ALWAYS = range(2**64 - 1)


@dataclass(frozen=True, slots=True)
class Trigger:
    """A breakpoint at a linear address, or a watchpoint on `size` bytes at a virtual one.

    A `physical` watchpoint is hit through any mapping. Only a breakpoint takes a `condition`.
    `anchor` is the symbol of a Linux module that `address` was taken from. The trigger then moves
    with that symbol at each load of the module, and is not hit while the module is not loaded.
    """

    reason: StopReason
    address: int
    size: int = 1
    physical: bool = False
    condition: Condition | None = None
    anchor: Symbol | None = None

    def __post_init__(self) -> None:
        checked_address(self.address)
        if self.reason in (StopReason.LIMIT, StopReason.INTERRUPTED):
            raise ArgumentError(f"{self.reason} is neither a breakpoint nor a watchpoint")
        if not 1 <= self.size <= min(LARGEST_WATCH, 2**64 - self.address):
            raise ArgumentError(f"a watchpoint covers 1 to {LARGEST_WATCH} bytes of memory")
        if self.physical if self.reason is StopReason.BREAKPOINT else self.condition:
            raise ArgumentError("a breakpoint cannot be physical, nor a watchpoint conditional")

    def _spec(self, times: range) -> TriggerSpec:
        return TriggerSpec(
            self.reason, self.address, self.size, self.physical, self.condition, times
        )


@dataclass(frozen=True, slots=True)
class Stop:
    """The end of a run. `address` is the breakpoint's, or the first watched byte that was hit."""

    reason: StopReason
    time: int
    address: int | None


@dataclass(frozen=True, slots=True)
class Write:
    """A write to some bytes. `old` and `new` are all of those bytes, as a little-endian number."""

    time: int
    rip: int
    old: int
    new: int
    by: Writer


class Machine:
    """Get one from `Recording.replay`. Nothing that is done to it changes what the guest does.

    When a move fails, the machine stays at the time where it was.
    """

    def __init__(self, store: Store, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._store = store
        self._engine = Engine(store.path)
        self._searcher = Searcher(store.path, self._engine)
        self._takes_shortcuts = True
        self._time = store.start
        self._registers: tuple[int, Registers] | None = None

    def close(self) -> None:
        self._searcher.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def time(self) -> int:
        return self._time

    def _checked(self, time: int) -> int:
        self._store.refresh()
        return checked_time(time, self._store)

    def seek(self, time: int) -> None:
        """Go to a time from the recording's start to its end."""
        time = self._checked(time)
        self._engine.seek(time)
        self._time = time

    def step(self, count: int = 1) -> None:
        """Go `count` steps forwards, or backwards if it is negative."""
        self.seek(self._time + whole_number(count, "a number of steps"))

    def run(
        self, limit: int, triggers: Trigger | Iterable[Trigger] = (), stop_on: int | None = None
    ) -> Stop:
        """Run towards the time `limit`, forwards or backwards, until a trigger is hit.

        It stops before a breakpoint's instruction, and leaves one that it stands on. At a
        watchpoint it stops after the access going forwards, and before it going backwards.
        Input on the file descriptor `stop_on` interrupts the run.

        >>> machine.run(0, [Trigger(StopReason.WRITE, 0x40000000, 8)])
        Stop(reason=<StopReason.WRITE: 2>, time=7361520, address=1073741824)
        """
        return self._arrive(self._find(limit, triggers, stop_on))

    def stride(
        self,
        backwards: bool = False,
        triggers: Trigger | Iterable[Trigger] = (),
        stop_on: int | None = None,
    ) -> Stop:
        """Go one instruction, over any interrupt or fault whose handler returns, and over DMA.

        Triggers hit on the way as in `run`. The reason is `LIMIT` if none did.
        """
        packed = self._packed(triggers)
        return self._arrive(self._engine.step_over(self._time, backwards, packed, stop_on))

    def _packed(self, triggers: Trigger | Iterable[Trigger]) -> Triggers:
        triggers = [triggers] if isinstance(triggers, Trigger) else triggers
        return self._engine.triggers(
            placed._spec(times)
            for trigger in triggers
            for placed, times in self._placements(trigger)
        )

    def _placements(self, trigger: Trigger) -> list[tuple[Trigger, range]]:
        if not (anchor := trigger.anchor):
            return [(trigger, _ALWAYS)]
        offset = trigger.address - anchor.address
        return [
            (
                replace(trigger, address=stay.symbol.address + offset, anchor=stay.symbol),
                range(stay.start, stay.end),
            )
            for stay in self._kernel.stays_of(anchor.name)
        ]

    def anchored(self, trigger: Trigger, name: str) -> Trigger:
        """The trigger with `name` for its anchor, if that is a module's and it lies within it."""
        if self._kernel.stays_of(name):
            symbol = self.symbol(name)
            if trigger.address - symbol.address in range(symbol.size or 1):
                return replace(trigger, anchor=symbol)
        return trigger

    def placed(self, trigger: Trigger) -> Trigger | None:
        """The trigger at the address that it has now. None while its module is not loaded."""
        found = [one for one, times in self._placements(trigger) if self._time in times]
        return found[0] if found else None

    def _find(
        self, limit: int, triggers: Trigger | Iterable[Trigger], stop_on: int | None = None
    ) -> Outcome:
        """Where a run would end. The machine's time stays as it is."""
        self._store.refresh()
        # Like a span's start, it may lie before the recording's.
        limit, records = checked_span(limit, None, self._store).start, self._packed(triggers)
        if self._takes_shortcuts and self._is_far(limit):
            outcome = self._searcher.run(self._time, limit, records, stop_on)
            self._engine.seek(self._checked(outcome.time))
            return outcome
        return self._engine.run(self._time, limit, records, stop_on)

    def _arrive(self, outcome: Outcome) -> Stop:
        self._store.refresh()  # the engine may have known a later end
        self._time, reason = outcome.time, outcome.reason
        hit = reason not in (StopReason.LIMIT, StopReason.INTERRUPTED)
        return Stop(reason, self._time, outcome.address if hit else None)

    def _is_far(self, time: int) -> bool:
        return self._store.interval_at(time) != self._store.interval_at(self._time)

    def last_write(self, vaddr: int, size: int) -> Write | None:
        """The latest write before now to the frames behind these bytes, through any mapping.

        >>> machine.last_write(0x40000000, 8)
        Write(time=7361520, rip=1053092, old=100, new=150, by=<Writer.CPU: 'cpu'>)
        """
        Trigger(StopReason.WRITE, vaddr, whole_number(size, "a size"))
        starts = [vaddr, *range(vaddr - vaddr % _PAGE + _PAGE, vaddr + size, _PAGE)]
        pieces = [
            (self.physical_address(start), end - start)
            for start, end in zip(starts, [*starts[1:], vaddr + size], strict=True)
        ]
        return self.last_write_phys(pieces)

    def last_write_phys(self, pieces: Sequence[tuple[int, int]]) -> Write | None:
        """The same for the bytes in some pieces of physical memory, each an address and a size."""

        def value_at(time: int) -> int:
            parts = [self._engine.read(time, *piece, True) for piece in pieces]
            return int.from_bytes(b"".join(parts), "little")

        for piece in pieces:
            self.read_phys(*piece)  # which refuses a device's memory
        found = self._find(0, [Trigger(StopReason.WRITE, *one, physical=True) for one in pieces])
        if found.reason is not StopReason.WRITE:
            return None
        time, writer = found.time, found.writer
        return Write(time, self._regs_at(time).rip, value_at(time), value_at(time + 1), writer)

    def run_to(self, place: int | str, backwards: bool = False) -> Stop | None:
        """Run to the instruction at an address or a symbol. At the recording's edge, return None.

        A symbol of a Linux module is followed through each load of that module.

        >>> while machine.run_to("do_exit"):
        ...     print(machine.time)
        """
        return self._run_until(StopReason.BREAKPOINT, place, 1, backwards)

    def run_to_access(
        self, place: int | str, size: int = 1, access: str = "w", backwards: bool = False
    ) -> Stop | None:
        """The same for a watchpoint. `access` is "r", "w" or "rw"."""
        reasons = {"r": StopReason.READ, "w": StopReason.WRITE, "rw": StopReason.ACCESS}
        if access not in reasons:
            raise ArgumentError(f'an access is "r", "w" or "rw", not {access!r}')
        return self._run_until(reasons[access], place, size, backwards)

    def _run_until(
        self, reason: StopReason, place: int | str, size: int, backwards: bool
    ) -> Stop | None:
        trigger = Trigger(reason, self._address(place), size)
        if isinstance(place, str):
            trigger = self.anchored(trigger, place)
        checked_vaddr(trigger.address, 57)  # the guest may yet turn on 5-level paging
        self._store.refresh()
        stop = self.run(0 if backwards else self._store.end, trigger)
        return None if stop.reason is StopReason.LIMIT else stop

    def bisect(
        self, predicate: Callable[[Self], object], start: int = 0, end: int | None = None
    ) -> int | None:
        """Go to the first time at which `predicate(machine)` is true, and return it.

        It must stay true up to `end`; otherwise this finds one of the times at which it turns true.
        If it is false at `end`, the machine stays where it was, and the result is None.

        >>> machine.bisect(lambda m: m.regs.cr0 >> 31)
        5312007
        """
        self._store.refresh()
        span = checked_span(start, end and checked_time(end, self._store), self._store)

        def holds(time: int) -> bool:
            self.seek(time)
            return bool(predicate(self))

        was = self._time
        try:
            found = first_true(holds, span.start, span.stop, self._store.checkpoints)
            self.seek(was if found is None else found)
        except BaseException:
            self._time = was
            raise
        return found

    @property
    def symbols(self) -> Symbols:
        """Those that the recording was opened with."""
        return self._kernel.needed_symbols("a name")

    def symbol(self, name: str) -> Symbol:
        """Unlike `symbols`, it knows Linux's modules, and where per-CPU variables lie."""
        return self._kernel.symbol(self, name)

    def _address(self, place: int | str) -> int:
        return self.symbol(place).address if isinstance(place, str) else place

    def name_at(self, address: int) -> str | None:
        """Such as "do_exit+0x2c". With drgn it also knows the modules that Linux has loaded now."""
        return self._kernel.name_at(self, checked_address(address))

    def disassemble(self, place: int | str | None = None, count: int = 1) -> list[Instruction]:
        """Up to `count` instructions from an address, a symbol or the PC, in the CPU's mode now.

        >>> machine.disassemble()[0].text
        'mov qword ptr [rax], rdx'
        """
        if not 0 <= whole_number(count, "a count") <= MOST_INSTRUCTIONS:
            raise ArgumentError(f"a listing has 0 to {MOST_INSTRUCTIONS} instructions, not {count}")
        regs = self.regs
        address = regs.pc if place is None else self._address(place)
        code = self.peek(address, count * LONGEST_INSTRUCTION) or self.read(address, min(count, 1))
        return decode(code, address, regs.pc - regs.rip, regs.code_bits, count)

    @cached_property
    def program(self) -> "drgn.Program":
        """The kernel as a `drgn.Program`, which reads this machine at whatever time it stands.

        >>> machine.program["init_task"].comm
        (char [16])"swapper/0"
        """
        return self._kernel.program_for(self)

    def stack_trace(self) -> "drgn.StackTrace":
        """Linux's stack from the current instruction. `program.stack_trace` has sleeping tasks."""
        return self._kernel.stack_of(self)

    @property
    def regs(self) -> Registers:
        return self._regs_at(self._time)

    def _regs_at(self, time: int) -> Registers:
        if not self._registers or self._registers[0] != time:
            self._registers = time, self._engine.state(time)
        return self._registers[1]

    @property
    def has_long_mode(self) -> bool:
        """Whether the CPU's model can run 64-bit code."""
        return self._engine.has_long_mode()

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        """Read up to `size` bytes, as far as they are mapped and are RAM or ROM."""
        address = checked_address(address)
        if not 0 <= whole_number(size, "a size") <= LARGEST_READ:
            raise ArgumentError(f"a read has 0 to {LARGEST_READ} bytes, not {size}")
        size = min(size, 2**64 - address)
        return self._engine.read(self._time, address, size, physical)

    def read(self, vaddr: int, size: int) -> bytes:
        """Read virtual memory through the page tables as they are now, never through the TLB."""
        found = self.peek(vaddr, size)
        if len(found) < size:
            missing = self._canonical(vaddr + len(found))
            raise AddressError(f"{missing:#x} is not mapped to RAM at time {self._time}")
        return found

    def read_phys(self, address: int, size: int) -> bytes:
        """Read physical memory. A replay has no devices, so MMIO cannot be read."""
        found = self.peek(address, size, physical=True)
        if len(found) < size:
            raise AddressError(f"physical address {address + len(found):#x} is not RAM or ROM")
        return found

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        """The entries from the root to the leaf, or to the one that is not present.

        The list is empty while paging is off.

        >>> [entry.level for entry in machine.walk(0x40000000)]
        [4, 3, 2, 1]
        """
        return self._engine.walk(self._time, self._canonical(vaddr))

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        """Where the tables in memory and the A20 gate send an address now, or None if nowhere.

        The result may be a device's. `root` is the address of a top table to use in place of CR3's.
        """
        vaddr, root = checked_address(vaddr), None if root is None else checked_address(root)
        return self._engine.translate(self._time, vaddr, root)

    def physical_address(self, vaddr: int) -> int:
        """The same for an address that must lead to RAM or ROM."""
        self.read(vaddr, 1)
        paddr = self.translate(vaddr)
        assert paddr is not None
        return paddr

    def tlb(self, vaddr: int | None = None) -> list[TlbEntry]:
        """What the TLB holds now, by address; or only the entry that serves `vaddr`.

        >>> [entry.lost for entry in machine.tlb(0x40000000)]
        [<Loss.DIRTY: 'dirty'>]
        """
        self._store.check_tlb_is_recorded()
        return self._engine.tlb(self._time, None if vaddr is None else self._canonical(vaddr))

    def _canonical(self, vaddr: int) -> int:
        return checked_vaddr(vaddr, 57 if self.regs.cr4 & _CR4_LA57 else 48)

    def digest(self) -> bytes:
        """A hash of the registers, all RAM and the TLB. Each time has exactly one."""
        return self._engine.digest(self._time)

    def next_events(self) -> list[Event]:
        """The events of the next step."""
        if self._time == self._store.end:
            return []
        interval = self._store.interval_at(self._time)
        return list(self._engine.events(interval, EventKind, range(self._time, self._time + 1)))

    def take_shortcuts(self, take: bool) -> None:
        """A self-check: without them, a run replays every step, and no state is kept in memory."""
        self._engine.keep_snapshots(bool(take))
        self._takes_shortcuts = take

    def outlive_engines(self) -> None:
        """After an `EngineError`, go on at the same time with a new engine."""
        self._engine.restarts = True

    def scramble_blocks(self, seed: int) -> None:
        """A self-check: translate guest code in blocks of random lengths, or normally with 0."""
        self._engine.scramble(seed % 2**32)
