"""Why a store set a bit: to put back what the entry had, or to serve a page fault."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ...engine.protocol import StopReason
from ...events import Event, EventKind
from ...linux.absent import AbsentEntries, AbsentKind
from ...linux.callers import Callers
from ...linux.views import KernelReplay
from ...symbols.table import Symbols
from ...triggers import Trigger
from ...x86.entries import PAGE_SIZE, PRESENT_BIT, PteChange, Writer, frame_in, page_of
from ...x86.modes import Paging

_PAGE_FAULT = 14
# How far back a fault is looked for. It allows for a handler that sleeps while a disk is read.
_LONGEST_FAULT = 50_000_000


class _Recording(Protocol):
    @property
    def symbols(self) -> Symbols | None: ...

    @property
    def paging_modes(self) -> set[Paging]: ...

    @property
    def cpus(self) -> int: ...

    def events(self, kinds: str, start: int, end: int) -> Iterator[Event]: ...


class Restoration(NamedTuple):
    """The entry was `cleared` and then written again with a bit that it has had since `first`.

    `first` is None if that was before the history starts.
    """

    cleared: PteChange
    first: PteChange | None


class Causes:
    """For the changes of one address. `machine` is moved."""

    def __init__(self, recording: _Recording, machine: KernelReplay, vaddr: int) -> None:
        self._recording, self._machine, self._vaddr = recording, machine, vaddr
        self._absent = AbsentEntries(recording.symbols)

    def _page_size(self, change: PteChange) -> int:
        return max(self._recording.paging_modes).page_size(change.level)

    def _faults(self, change: PteChange, since: int) -> Iterator[Event]:
        """Those in the entry's page, from a time up to the change."""
        size = self._page_size(change)
        for event in self._recording.events(EventKind.EXCEPTION, since, change.time):
            if event.vector == _PAGE_FAULT and event.address // size == self._vaddr // size:
                yield event

    def _last_fault_of_writer(self, change: PteChange) -> Event | None:
        """Other CPUs can fault on the page meanwhile, and a handler that sleeps can migrate."""
        faults = list(self._faults(change, max(change.time - _LONGEST_FAULT, 0)))[::-1]
        if self._recording.cpus > 1 and (callers := Callers(self._machine)).are_known:

            def task_at(time: int) -> int | None:
                self._machine.seek(time)
                return task.tid if (task := callers.task()) else None

            # Each CPU has an idle task with the number 0.
            if writer := task_at(change.time):
                return next((fault for fault in faults if task_at(fault.time) == writer), None)
        return next((fault for fault in faults if fault.cpu == change.cpu), None)

    def fault_served_by(self, change: PteChange) -> Event | None:
        """The page fault in the entry's page whose handler made the change."""
        if change.by is Writer.CPU and (fault := self._last_fault_of_writer(change)):
            self._machine.seek(fault.time)
            if self._machine.stride().time > change.time:
                return fault
        return None

    def _frame(self, value: int, level: int) -> int | None:
        """That of the page which an entry maps, or keeps while it is hidden or on its way."""
        if value & PRESENT_BIT:
            return frame_in(value, level)
        absent = self._absent.decode(value, level)
        return absent.frame if absent else None

    def _is_migration(self, value: int, level: int) -> bool:
        absent = self._absent.decode(value, level)
        return bool(absent and absent.kind is AbsentKind.MIGRATION)

    def _keeps_page(self, lost: PteChange, regained: PteChange) -> bool:
        """A frame that is freed often comes straight back, but as a new page or for a new use."""
        frame = self._frame(lost.old, lost.level)
        if lost is regained and self._is_migration(lost.old, lost.level):
            return True
        if frame is None or frame != self._frame(regained.new, regained.level):
            return False
        if lost.time == regained.time:
            return True
        self._machine.seek(lost.time)
        watched = page_of(frame + self._vaddr % self._page_size(lost))
        written = Trigger(StopReason.WRITE, watched, PAGE_SIZE, physical=True)
        if self._machine.run(regained.time, written).reason is not StopReason.LIMIT:
            return False
        return not any(self._faults(regained, lost.time))

    def _undone(self, changes: Sequence[PteChange], number: int, bit: str) -> int | None:
        """The number of the change that took away what this one puts back."""
        regained = changes[number]
        for at in range(number, -1, -1):
            change = changes[at]
            if change.origin or (at == number and change.old & PRESENT_BIT):
                return None
            if self._frame(change.old, change.level) is None:
                if self._absent.decode(change.old, change.level):
                    return None
                continue
            if not self._keeps_page(change, regained):
                return None
            if change.old & PRESENT_BIT:
                return at if bit in change.cleared else None
            if not at:
                return None
            regained = changes[at - 1]
        return None

    def restoration(
        self, past: Sequence[PteChange], store: PteChange, bit: str
    ) -> Restoration | None:
        """`past` is the address's history, oldest first. None if the store set the bit anew."""
        changes = [change for change in past if change.entry == store.entry]
        number, found = changes.index(store), None
        while (undone := self._undone(changes, number, bit)) is not None:
            cleared = found.cleared if found else changes[undone]
            earlier = next((at for at in reversed(range(undone)) if bit in changes[at].set), None)
            if earlier is None:
                return Restoration(cleared, None)
            number, found = earlier, Restoration(cleared, changes[earlier])
        return found
