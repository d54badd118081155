"""The work behind `Recording`'s questions: check the arguments, have the index built, and ask."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING

from ..engine.protocol import StaleVerdict
from ..errors import ArgumentError, CutOffWarning
from ..linux.absent import AbsentEntries, AbsentEntry
from ..linux.callers import Callers
from ..linux.kernel import Kernel
from ..linux.processes import Process, life_of, spaces_of
from ..linux.views import KernelReplay
from ..store import Store
from ..text.notation import code_address
from ..text.ranges import checked_address, checked_span, checked_time, checked_vaddr, whole_number
from ..x86.control import CR0_PG
from ..x86.entries import PteChange, bit_name, check_level, check_physical
from ..x86.modes import Paging
from .cpu_choice import Cpus, chosen_cpus
from .index import location
from .index.indexer import Indexer
from .index.soundness import trusts_index
from .paging import history, mappings, space, working_set
from .paging.scope import ALWAYS, Scope
from .races import search as race_search
from .timeline import making, screens
from .tlb import stale
from .tlb.verdicts import StaleUse
from .trace.query import Query

if TYPE_CHECKING:
    from .trace.tracing import Trace

# A Linux process, by its number or by its name.
Pid = int | str | None


def _warn_of_cut(what: str, store: Store, depth: int) -> None:
    """`depth` counts the frames from here up to the code that called `Recording`."""
    if store.start:
        message = f"{what} is cut off at time {store.start}, where the recording starts"
        warnings.warn(message, CutOffWarning, stacklevel=depth)


class Queries:
    """The methods of `Recording` with the same names say what the arguments mean."""

    def __init__(
        self, store: Store, indexer: Indexer, kernel: Kernel, replay: Callable[[], KernelReplay]
    ) -> None:
        self._store = store
        self._indexer = indexer
        self._kernel = kernel
        self._replay = replay
        # With the end that the recording had then.
        self._paging_modes: tuple[int, set[Paging]] = -1, set()

    def span(self, start: int, end: int | None) -> range:
        self._store.refresh()
        return checked_span(start, end, self._store)

    def _scope(self, cr3: int | None, pid: Pid) -> Scope:
        if pid is None:
            return Scope() if cr3 is None else Scope(((checked_address(cr3), ALWAYS),))
        if cr3 is not None:
            raise ArgumentError("give a CR3 or a pid, not both")
        pid = pid if isinstance(pid, str) else whole_number(pid, "a pid")
        return Scope(
            tuple(
                (root, range(its.start, ALWAYS.stop if its.end is None else its.end))
                for its in spaces_of(self._kernel.processes, pid)
                for root in its.roots
            )
        )

    def _indexed(self, span: range) -> Store:
        store = self._indexer.indexed(min(span.stop, self._store.end))
        location.check_covers(store, span)
        return store

    def _history(self, span: range) -> Store:
        store = self._indexed(span)
        if span.start <= store.start:
            _warn_of_cut("PTE history", store, 6)
        return store

    def paging_modes(self) -> set[Paging]:
        self._store.refresh()
        end = self._store.end
        if self._paging_modes[0] != end:
            rows = self._store.rows(
                "SELECT DISTINCT paging FROM root_sightings WHERE paging IN (1, 2, 3, 4, 5)"
            )
            self._paging_modes = end, {Paging(paging) for (paging,) in rows}
        return self._paging_modes[1]

    def check_vaddr(self, vaddr: int) -> None:
        checked_vaddr(vaddr, max({Paging.FOUR_LEVEL, *self.paging_modes()}).vaddr_bits)

    def console_rows(self) -> list[tuple[int, int]]:
        return self._store.rows("SELECT time, coalesce(byte & 255, 0) FROM console ORDER BY time")

    @trusts_index
    def pte_history(
        self, vaddr: int, cr3: int | None, level: int | None, start: int, end: int | None, pid: Pid
    ) -> list[PteChange]:
        self.check_vaddr(vaddr)
        if level is not None:
            check_level(level)
        span, scope = self.span(start, end), self._scope(cr3, pid)
        return history.of_address(self._history(span), vaddr, scope, level, span)

    @trusts_index
    def entry_history(self, entry: int, start: int, end: int | None) -> list[PteChange]:
        checked_address(entry)
        span = self.span(start, end)
        return history.of_entry(self._history(span), entry, span)

    def absent_entry(self, value: int, level: int) -> AbsentEntry | None:
        check_level(level)
        return self._absent_entries.decode(checked_address(value), level)

    @cached_property
    def _absent_entries(self) -> AbsentEntries:
        return AbsentEntries(self._kernel.needed_symbols("reading an entry that is not present"))

    @trusts_index
    def last_flip(
        self, vaddr: int, bit: str, cr3: int | None, before: int | None, pid: Pid, *, to_set: bool
    ) -> PteChange | None:
        scope, name, span = self._scope(cr3, pid), bit_name(bit), self.span(0, before)
        self.check_vaddr(vaddr)
        store = self._indexer.indexed(span.stop)
        found = history.last_flip(store, vaddr, scope, name, to_set, span.stop)
        location.check_covers(store, range(found.time, span.stop) if found else span)
        if not found:
            _warn_of_cut("PTE history", store, 5)
        return found

    @trusts_index
    def mappings(self, paddr: int, cr3: int | None, pid: Pid) -> list[mappings.Mapping]:
        check_physical(checked_address(paddr))
        scope = self._scope(cr3, pid)
        return mappings.of_frame(self._history(self.span(0, None)), paddr, scope)

    @trusts_index
    def working_set(
        self, start: int, end: int | None, cr3: int | None, pid: Pid, exact: bool
    ) -> list[working_set.UsedPage]:
        span, scope = self.span(start, end), self._scope(cr3, pid)
        store = self._store if exact else self._indexed(span)
        find = working_set.touches_by_replay if exact else working_set.touches_by_bits
        return working_set.pages_of(find(store, span, scope), scope)

    def _cr3_at(self, time: int, cpu: int | None) -> int:
        chosen_cpus(cpu, self._store.cpus)
        with closing(self._replay()) as machine:
            machine.seek(time)
            chosen = machine.cpus[machine.cpu if cpu is None else cpu]
            if not chosen.regs.cr0 & CR0_PG:
                where = f" on CPU {chosen.number}" if self._store.cpus > 1 else ""
                raise ArgumentError(f"paging is off{where} at time {time}")
            return chosen.regs.cr3

    @trusts_index
    def spaces(
        self, times: list[int], cr3: int | None, pid: Pid, user: bool, cpu: int | None
    ) -> list[list[space.Run]]:
        """What one address space maps at each time. By default it is in CR3 at the last time."""
        self._store.refresh()
        times = [checked_time(time, self._store) for time in times]
        if cr3 is None and pid is None:
            cr3 = self._cr3_at(times[-1], cpu)
        elif cpu is not None:
            raise ArgumentError("give only one of a CPU, a CR3 and a pid")
        scope = self._scope(cr3, pid)
        store = self._indexed(range(max(times)))
        spaces = [space.runs_in(store, scope, time, user) for time in times]
        if all(runs is None for runs in spaces):
            whose = f"process {pid!r}" if cr3 is None else f"CR3 {cr3:#x}"
            when = " or ".join(map(str, times))
            life = "" if pid is None else f": {life_of(self._kernel.processes, pid)}"
            raise ArgumentError(f"{whose} has no live page tables at time {when}{life}")
        return [runs or [] for runs in spaces]

    @trusts_index
    def processes(self) -> list[Process]:
        self._store.refresh()
        return list(self._kernel.processes)

    @trusts_index
    def timeline(self, vaddrs: int | Iterable[int], cr3: int | None, pid: Pid) -> str:
        histories = {
            page: self.pte_history(page, cr3, None, 0, None, pid)
            for page in making.pages_of(vaddrs)
        }
        span, name, console = self.span(0, None), self._store.original.name, self.console_rows()
        touches = working_set.touches_by_bits(self._indexed(span), span, self._scope(cr3, pid))
        shown = screens.columns(self._store, span)

        def place(address: int, time: int) -> str:
            return code_address(address, self._kernel.name_at(time, address))

        with closing(self._replay()) as machine:
            callers = Callers(machine)
            return making.make(
                name,
                cr3,
                pid,
                span,
                histories,
                touches,
                console,
                place,
                callers,
                self._store.cpus,
                shown,
            )

    def stale_search(self, jobs: int | None, most: int) -> stale.StaleSearch:
        if not 0 <= whole_number(most, "a number of uses") < 2**64:
            raise ArgumentError(f"{most} is no number of uses")
        self._store.refresh()
        _warn_of_cut("the search for stores that were never flushed", self._store, 5)
        return stale.find(self._store, jobs, most, self._kernel.page_allocator)

    def stale_uses(self, jobs: int | None, most: int, in_flight: bool) -> list[StaleUse]:
        uses = self.stale_search(jobs, most).uses
        return [use for use in uses if in_flight or use.verdict is not StaleVerdict.IN_FLIGHT]

    def races(
        self, marks: Mapping[str, int], start: int, end: int | None, benign: bool, jobs: int | None
    ) -> race_search.RaceSearch:
        span = self.span(start, end)
        return race_search.find(self._store, self._kernel, self._replay, marks, span, benign, jobs)

    def trace(
        self,
        start: int,
        end: int | None,
        access: str,
        ranges: Iterable[tuple[int, int]],
        cr3: int | None,
        pid: Pid,
        by: str | Iterable[str],
        physical: bool,
        cpu: Cpus,
    ) -> "Trace":
        from .trace.tracing import Trace  # pyarrow is an extra

        span, scope = self.span(start, end), self._scope(cr3, pid)
        cpus = chosen_cpus(cpu, self._store.cpus)
        return Trace(self._store, Query.checked(span, scope, access, by, cpus, ranges, physical))
