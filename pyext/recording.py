"""An open recording: the start of every question."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .analysis import event_search
from .analysis.index import building
from .analysis.index.indexer import Indexer
from .analysis.index.soundness import trusts_index
from .analysis.info import info_of, loss_of
from .analysis.paging import history, mappings, space, working_set
from .analysis.paging.scope import ALWAYS, Scope
from .analysis.timeline import making
from .analysis.tlb import stale
from .analysis.tlb.first_uses import MOST_USES
from .analysis.tlb.verdicts import StaleUse
from .analysis.trace.query import Query
from .analysis.verify import Verdict, verify
from .engine.protocol import StaleVerdict
from .errors import AddressError, ArgumentError, CutOffWarning, DamageWarning, ReplayError
from .events import Event
from .linux.absent import AbsentEntries, AbsentEntry
from .linux.callers import Callers
from .linux.kernel import Kernel
from .linux.processes import Process, life_of, scope_of
from .machine import Machine
from .recorder import timing
from .store import Store, trim
from .store.bookmarks import Bookmarks
from .symbols import placement
from .symbols.table import Symbols
from .text.notation import code_address
from .text.ranges import checked_address, checked_span, checked_time, checked_vaddr, whole_number
from .x86.entries import PteChange, bit_name
from .x86.modes import Paging

if TYPE_CHECKING:
    from .analysis.trace.tracing import Trace


class Recording:
    """Get one from `backwalk.open`. Closing it closes its machines too."""

    def __init__(
        self, path: str | os.PathLike[str], symbols: str | os.PathLike[str] | None = None
    ) -> None:
        linked = None if symbols is None else Symbols(Path(symbols))
        self._store = Store(path)
        try:
            timing.catch_up(self._store)
            if self.loss:
                warnings.warn(self.loss, DamageWarning, stacklevel=3)
        except BaseException:
            self._store.close()
            raise
        self._machines: weakref.WeakSet[Machine] = weakref.WeakSet()
        # With the end that the recording had then.
        self._paging_modes: tuple[int, set[Paging]] = -1, set()
        self._placement = linked and placement.Placement(linked, self._store, self.replay)
        self._indexer = Indexer(self._store)
        self._kernel = Kernel(self._store, lambda: self.symbols, self.replay)

    def close(self) -> None:
        self._indexer.close()
        for machine in self._machines:
            machine.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def end(self) -> int:
        """The last time. It moves on while the recording is live."""
        return self._fresh.end

    @property
    def start(self) -> int:
        """The first time. It is 0 unless a flight recorder or `trim` has cut the past off."""
        return self._fresh.start

    @property
    def live(self) -> bool:
        """Whether its recorder is still running."""
        return self._fresh.live

    @property
    def is_dropping(self) -> bool:
        """Whether a flight recorder is running, so that `start` moves on too."""
        return self._fresh.is_dropping

    @property
    def _fresh(self) -> Store:
        self._store.refresh()
        return self._store

    @property
    def loss(self) -> str | None:
        """What the file is known to lack, short of replaying it."""
        return loss_of(self._store)

    @property
    def checkpoints(self) -> list[int]:
        """The times of the checkpoints, from `start` to `end`."""
        return list(self._fresh.checkpoints)

    @property
    def paging_modes(self) -> set[Paging]:
        """The page-table formats that the guest used."""
        end = self.end
        if self._paging_modes[0] != end:
            rows = self._store.rows(
                "SELECT DISTINCT paging FROM root_sightings WHERE paging IN (1, 2, 3, 4, 5)"
            )
            self._paging_modes = end, {Paging(paging) for (paging,) in rows}
        return self._paging_modes[1]

    @property
    def symbols(self) -> Symbols | None:
        """Those of the file given to `open`, moved by the offset that KASLR chose.

        In a live recording the offset is 0 until the kernel has started.

        >>> hex(rec.symbols.offset), hex(rec.symbols.address_of("start_kernel"))
        ('0x1c600000', '0xffffffff9f650e2b')
        """
        return self._placement.symbols if self._placement else None

    def code_place(self, address: int, time: int) -> str:
        """Such as "0x1011a4 <write_back+0x2c>". The time says which modules are loaded."""
        return code_address(address, self._kernel.name_at(whole_number(time, "a time"), address))

    def info(self) -> dict[str, Any]:
        """What `backwalk info --json` prints."""
        return info_of(self._fresh)

    def console_rows(self) -> list[tuple[int, int]]:
        """The time and the value of each byte of `console()`, from one read of the file."""
        return self._store.rows("SELECT time, coalesce(byte & 255, 0) FROM console ORDER BY time")

    def console(self) -> bytes:
        """What the guest wrote to its first serial port."""
        return bytes(byte for _time, byte in self.console_rows())

    def console_times(self) -> list[int]:
        """For each byte of `console()`, the time of the step that sent it."""
        return [time for time, _byte in self.console_rows()]

    @cached_property
    def bookmarks(self) -> Bookmarks:
        return Bookmarks(self._store)

    def replay(self) -> Machine:
        """A new machine at the start. Several may be open at once."""
        machine = Machine(self._fresh, self._kernel)
        self._machines.add(machine)
        return machine

    def verify(
        self,
        jobs: int | None = None,
        follow: bool = False,
        each: Callable[[Verdict], object] = lambda _verdict: None,
        scheduler: str | None = None,
    ) -> list[ReplayError]:
        """Replay everything, and return the first failure of each interval that has one.

        Damage to the file as a whole comes last. With `follow`, go on beside the recorder until it
        ends. `each` is told of every interval as soon as that is replayed. `scheduler` is the
        address of a Dask cluster to replay on.
        """
        return verify(self._fresh, jobs, follow, each, scheduler)

    def follow_index(self, jobs: int | None = None) -> Iterator[int]:
        """Index beside the recorder until it ends, and yield each time that the index reaches."""
        self._store.refresh()
        return self._indexer.follow(jobs)

    def trim(
        self,
        output: str | os.PathLike[str],
        start: int | None = None,
        end: int | None = None,
        force: bool = False,
    ) -> None:
        """Copy the times from `start` to `end` into a new recording, which stands alone."""
        first = None if start is None else checked_time(start, self)
        last = self.end if end is None else checked_time(end, self)
        trim.trim(self._store, Path(output), first, last, dict(self.bookmarks), force)

    def events(
        self,
        kinds: event_search.Kinds = None,
        start: int = 0,
        end: int | None = None,
        vector: event_search.Vectors = None,
        jobs: int | None = None,
    ) -> Iterator[Event]:
        """The events with `start <= time < end`, oldest first; by default, of every kind.

        Exceptions are found by replaying, `jobs` intervals at once. `vector` is a number, a name
        or several, and by itself picks among the exceptions.

        >>> [(event.time, event.error_code, hex(event.cr2)) for event in rec.events(vector="PF")]
        [(5312011, 2, '0x40001000')]
        """
        return event_search.search(self._store, self._span(start, end), kinds, vector, jobs)

    def build_index(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        """Build the PTE index unless the file has it. A query that needs it calls this."""
        self._store.refresh()
        self._indexer.finish(jobs, scheduler)

    def index_in_background(self) -> None:
        """Start to build it, at a low priority. A query waits for it, and `close` abandons it."""
        self._indexer.start()

    def _indexed(self, span: range = ALWAYS) -> Store:
        store = self._indexer.indexed(min(span.stop, self._store.end))
        building.check_covers(store, span)
        return store

    def _history(self, span: range) -> Store:
        store = self._indexed(span)
        if span.start <= store.start:
            self._warn_of_cut("PTE history", store)
        return store

    @staticmethod
    def _warn_of_cut(what: str, store: Store, depth: int = 5) -> None:
        if store.start:
            message = f"{what} is cut off at time {store.start}, where the recording starts"
            warnings.warn(message, CutOffWarning, stacklevel=depth)

    @trusts_index
    def pte_history(
        self,
        vaddr: int,
        cr3: int | None = None,
        level: int | None = None,
        start: int = 0,
        end: int | None = None,
        pid: int | str | None = None,
    ) -> list[PteChange]:
        """The changes to the entries that mapped an address, with `start <= time < end`.

        `cr3=None` means every address space, and `level=None` the leaf. In place of `cr3`, `pid`
        picks a Linux process, by its number or its name.

        >>> [(change.by, sorted(change.set)) for change in rec.pte_history(0x40000000)]
        [('cpu', ['P', 'RW']), ('mmu', ['A']), ('mmu', ['D']), ('cpu', [])]
        """
        self.check_vaddr(vaddr)
        if level not in (None, 1, 2, 3, 4, 5):
            raise ArgumentError(f"the level must be from 1, the PTE, up to 5, not {level!r}")
        span, scope = self._span(start, end), self._scope(cr3, pid)
        return history.of_address(self._history(span), vaddr, scope, level, span)

    @trusts_index
    def entry_history(self, entry: int, start: int = 0, end: int | None = None) -> list[PteChange]:
        """The changes to the page-table entry at a guest-physical address."""
        checked_address(entry)
        span = self._span(start, end)
        return history.of_entry(self._history(span), entry, span)

    def absent_entry(self, value: int, level: int = 1) -> AbsentEntry | None:
        """What Linux keeps in an entry that is not present, if it keeps anything there.

        >>> rec.absent_entry(0x0FFF_FFFF_FFFB_FE0A)
        AbsentEntry(kind=<AbsentKind.SWAP: 'swap'>, type=1, offset=512, frame=None)
        """
        if level not in (1, 2, 3, 4, 5):
            raise ArgumentError(f"the level must be from 1, the PTE, up to 5, not {level!r}")
        return self._absent_entries.decode(checked_address(value), level)

    @cached_property
    def _absent_entries(self) -> AbsentEntries:
        return AbsentEntries(self._kernel.needed_symbols("reading an entry that is not present"))

    def when_set(
        self,
        vaddr: int,
        bit: str,
        cr3: int | None = None,
        before: int | None = None,
        pid: int | str | None = None,
    ) -> PteChange | None:
        """The last change with `time < before` that set a bit in the address's leaf entry.

        >>> rec.when_set(0x40000000, "dirty").by
        <Writer.MMU: 'mmu'>
        """
        return self._last_flip(vaddr, bit, True, before, self._scope(cr3, pid))

    def when_cleared(
        self,
        vaddr: int,
        bit: str,
        cr3: int | None = None,
        before: int | None = None,
        pid: int | str | None = None,
    ) -> PteChange | None:
        """The last change with `time < before` that cleared a bit in the address's leaf entry."""
        return self._last_flip(vaddr, bit, False, before, self._scope(cr3, pid))

    @trusts_index
    def _last_flip(
        self, vaddr: int, bit: str, to_set: bool, before: int | None, scope: Scope
    ) -> PteChange | None:
        name, span = bit_name(bit), self._span(0, before)
        self.check_vaddr(vaddr)
        store = self._indexer.indexed(span.stop)
        found = history.last_flip(store, vaddr, scope, name, to_set, span.stop)
        building.check_covers(store, range(found.time, span.stop) if found else span)
        if not found:
            self._warn_of_cut("PTE history", store)
        return found

    @trusts_index
    def mappings(
        self, paddr: int, cr3: int | None = None, pid: int | str | None = None
    ) -> list[mappings.Mapping]:
        """Each virtual address that ever led to a physical one, oldest first.

        >>> [hex(mapping.vaddr) for mapping in rec.mappings(0x106000)]
        ['0x106000', '0x40000000']
        """
        if checked_address(paddr) >= 2**52:
            raise AddressError(f"{paddr:#x} is not a physical address, which has at most 52 bits")
        scope = self._scope(cr3, pid)
        return mappings.of_frame(self._history(self._span(0, None)), paddr, scope)

    @trusts_index
    def working_set(
        self,
        start: int = 0,
        end: int | None = None,
        cr3: int | None = None,
        pid: int | str | None = None,
        exact: bool = False,
    ) -> list[working_set.UsedPage]:
        """The pages whose entries gained A or D with `start <= time < end`, by address.

        That is what a kernel sees, and it lacks a page whose bit was set already. `exact` replays
        the span instead, and gives every 4 KiB page that was read, written or run.
        """
        span, scope = self._span(start, end), self._scope(cr3, pid)
        store = self._store if exact else self._indexed(span)
        find = working_set.touches_by_replay if exact else working_set.touches_by_bits
        return working_set.pages_of(find(store, span, scope), scope)

    def address_space(
        self, time: int, cr3: int | None = None, pid: int | str | None = None, user: bool = False
    ) -> list[space.Region]:
        """All that an address space maps at a time; by default, the one that is in CR3 then.

        With `user`, it is only the pages that user mode can reach.

        >>> [(hex(region.vaddr), region.size) for region in rec.address_space(rec.end)]
        [('0x0', 2097152), ('0x40000000', 4096)]
        """
        [runs] = self._spaces([time], cr3, pid, user)
        return space.regions_of(runs)

    def space_diff(
        self,
        start: int,
        end: int,
        cr3: int | None = None,
        pid: int | str | None = None,
        user: bool = False,
    ) -> list[space.Difference]:
        """How an address space differs between two times; by default, the one in CR3 at `end`."""
        return space.differences(*self._spaces([start, end], cr3, pid, user))

    @trusts_index
    def _spaces(
        self, times: list[int], cr3: int | None, pid: int | str | None, user: bool
    ) -> list[list[space.Run]]:
        times = [checked_time(time, self) for time in times]
        if cr3 is None and pid is None:
            with self.replay() as machine:
                machine.seek(times[-1])
                if not machine.regs.cr0 >> 31:
                    raise ArgumentError(f"paging is off at time {times[-1]}")
                cr3 = machine.regs.cr3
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
        """Each process of a Linux guest, oldest first. It needs symbols, and drgn.

        >>> [(process.pid, process.name) for process in rec.processes()][:2]
        [(1, 'init'), (2, 'kthreadd')]
        """
        self._store.refresh()
        return list(self._kernel.processes)

    @trusts_index
    def timeline(
        self, vaddrs: int | Iterable[int], cr3: int | None = None, pid: int | str | None = None
    ) -> str:
        """The life of some pages, as one self-contained HTML page."""
        histories = {page: self.pte_history(page, cr3, pid=pid) for page in making.pages_of(vaddrs)}
        span, name, console = self._span(0, None), self._store.original.name, self.console_rows()
        touches = working_set.touches_by_bits(self._indexed(span), span, self._scope(cr3, pid))
        with self.replay() as machine:
            return making.make(
                name, cr3, pid, span, histories, touches, console, self.code_place, Callers(machine)
            )

    def stale_uses(
        self, jobs: int | None = None, most: int = MOST_USES, in_flight: bool = False
    ) -> list[StaleUse]:
        """The accesses through stale TLB entries that show a missing flush, oldest first.

        `in_flight` adds those that came while the writer could still flush. After the first `most`
        of either kind, it lists only one for each further store. It replays everything.

        >>> [(use.access, use.lost, use.verdict) for use in rec.stale_uses()]
        [('write', 'dirty', 'own')]
        """
        if not 0 <= whole_number(most, "a number of uses") < 2**64:
            raise ArgumentError(f"{most} is no number of uses")
        self._warn_of_cut("the search for stores that were never flushed", self._fresh, 3)
        uses = stale.find(self._store, jobs, most, self._kernel.page_allocator)
        return [use for use in uses if in_flight or use.verdict is not StaleVerdict.IN_FLIGHT]

    def trace(
        self,
        start: int = 0,
        end: int | None = None,
        access: str = "rw",
        ranges: Iterable[tuple[int, int]] = (),
        cr3: int | None = None,
        pid: int | str | None = None,
        by: str | Iterable[str] = "cpu",
        physical: bool = False,
    ) -> "Trace":
        """The memory accesses with `start <= time < end`. Each range is an address and a size.

        >>> rec.trace(access="w", ranges=[(0x40000000, 8)]).read_all()["value"].to_pylist()
        [100, 150]
        """
        from .analysis.trace.tracing import Trace  # pyarrow is an extra

        span, scope = self._span(start, end), self._scope(cr3, pid)
        return Trace(self._store, Query.checked(span, scope, access, by, ranges, physical))

    def check_vaddr(self, vaddr: int) -> None:
        """Refuse an address that is canonical in none of the guest's paging modes."""
        checked_vaddr(vaddr, 57 if Paging.FIVE_LEVEL in self.paging_modes else 48)

    def _scope(self, cr3: int | None, pid: int | str | None) -> Scope:
        if pid is None:
            return Scope() if cr3 is None else Scope(((checked_address(cr3), ALWAYS),))
        if cr3 is not None:
            raise ArgumentError("give a CR3 or a pid, not both")
        pid = pid if isinstance(pid, str) else whole_number(pid, "a pid")
        return scope_of(self._kernel.processes, pid)

    def _span(self, start: int, end: int | None) -> range:
        self._store.refresh()
        return checked_span(start, end, self._store)
