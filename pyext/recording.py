"""`Recording`, the public face of an open file. analysis/ and store/ do the work."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .analysis import event_search
from .analysis.calls.call import Call
from .analysis.cpu_choice import Cpus
from .analysis.disks import image
from .analysis.disks.image import DiskImage
from .analysis.function_queries import FunctionQueries
from .analysis.index.indexer import Indexer
from .analysis.info import info_of, loss_of
from .analysis.paging import space
from .analysis.paging.mappings import Mapping
from .analysis.paging.space import Difference, Region
from .analysis.paging.working_set import UsedPage
from .analysis.queries import Queries
from .analysis.races.race import Race
from .analysis.screen import picture
from .analysis.screen.search import Appearance, appearances
from .analysis.tlb.first_uses import MOST_USES
from .analysis.tlb.verdicts import StaleUse
from .analysis.verify import Verdict, verify
from .errors import DamageWarning, ReplayError
from .events import Event
from .linux.absent import AbsentEntry
from .linux.kernel import Kernel
from .linux.modules import Folders, checked_folders
from .linux.processes import Process
from .linux.user import choice
from .linux.user.programs import HostFiles, is_user_program
from .machine import Machine
from .process import ProcessReplay
from .recorder import completion
from .store import Store
from .store.bookmarks import Bookmarks
from .store.copying import trim
from .store.disks.rows import Drive, drives_of
from .symbols import placement
from .symbols.efi.image import image_of
from .symbols.table import Symbols
from .text.notation import code_address
from .text.ranges import checked_time, whole_number
from .x86.entries import PteChange
from .x86.modes import Paging

if TYPE_CHECKING:
    from .analysis.trace.tracing import Trace


class Recording:
    """An open recording. Get one from `backwalk.open`, and use it in a `with` block.

    Several methods share these arguments:

    - `start` and `end` select the times with `start <= time < end`. By default that is all of them.
    - `cr3` selects one address space. `pid` selects a Linux process instead, by its number or its
      name. With neither, the answer covers every address space.
    - `jobs` is the number of replays that run at once. By default there is one for each core.
    - `scheduler` is the address of a Dask cluster to replay on.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        symbols: str | os.PathLike[str] | None = None,
        modules: Folders = (),
        sysroot: str | os.PathLike[str] | None = None,
        program: str | os.PathLike[str] | None = None,
        key: str | bytes | None = None,
    ) -> None:
        folders = checked_folders(modules)
        if symbols is not None and program is None and is_user_program(Path(symbols)):
            symbols, program = None, symbols
        host_files = HostFiles(*(None if one is None else Path(one) for one in (sysroot, program)))
        image = None if symbols is None else image_of(Path(symbols))
        linked = None if symbols is None else Symbols(image.elf_path if image else Path(symbols))
        self._store = Store(path, key)
        try:
            completion.catch_up(self._store)
            if self.loss:
                warnings.warn(self.loss, DamageWarning, stacklevel=3)
        except BaseException:
            self._store.close()
            raise
        self._machines: weakref.WeakSet[Machine] = weakref.WeakSet()
        self._placement = None
        if linked and not image:
            self._placement = placement.Placement(linked, self._store, self.replay)
        self._indexer = Indexer(self._store)
        self._kernel = Kernel(
            self._store, lambda: self.symbols, self.replay, folders, host_files, image
        )
        self._functions = FunctionQueries(self._store, self._kernel, self.replay)
        self._queries = Queries(self._store, self._indexer, self._kernel, self.replay)

    def close(self) -> None:
        """Close the file, and every machine that `replay` returned."""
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
        """The last time in the recording. It grows while the recorder is still running."""
        return self._fresh.end

    @property
    def start(self) -> int:
        """The first time. It is 0 unless a flight recorder or `trim` has removed earlier times."""
        return self._fresh.start

    @property
    def cpus(self) -> int:
        """How many CPUs the machine has. With hotplug, it is the highest number so far plus one."""
        return self._store.cpus

    @property
    def live(self) -> bool:
        """Whether the recorder is still writing this file."""
        return self._fresh.live

    @property
    def is_dropping(self) -> bool:
        """Whether a flight recorder is still running, so that `start` grows too."""
        return self._fresh.is_dropping

    @property
    def _fresh(self) -> Store:
        self._store.refresh()
        return self._store

    @property
    def loss(self) -> str | None:
        """A message that says what the file is known to have lost, or None.

        This does not replay anything. `verify` does, and can find more damage.
        """
        return loss_of(self._store)

    @property
    def checkpoints(self) -> list[int]:
        """The times of the checkpoints, from `start` to `end`."""
        return list(self._fresh.checkpoints)

    @property
    def paging_modes(self) -> set[Paging]:
        """The page-table formats that the guest used."""
        return self._queries.paging_modes()

    @property
    def symbols(self) -> Symbols | None:
        """The symbols of the file that was given to `open`, or None if none was given.

        They are moved by the offset that KASLR chose. In a live recording that offset is 0 until
        the kernel has started. An EFI program's are where it was first loaded.

        >>> hex(rec.symbols.offset), hex(rec.symbols.address_of("start_kernel"))
        ('0x1c600000', '0xffffffff9f650e2b')
        """
        if (images := self._kernel.files.images).main:
            return images.main_at(self._store.start).symbols
        return self._placement.symbols if self._placement else None

    def code_place(self, address: int, time: int) -> str:
        """Format a code address with its symbol, such as "0x1011a4 <write_back+0x2c>".

        `time` decides which Linux modules count as loaded.
        """
        return code_address(address, self._kernel.name_at(whole_number(time, "a time"), address))

    def info(self) -> dict[str, Any]:
        """Return the facts that `backwalk info --json` prints."""
        return info_of(self._fresh)

    def console_rows(self) -> list[tuple[int, int]]:
        """Return the time and the value of each byte of the guest's serial output.

        Prefer this on a live recording, which can grow between `console` and `console_times`.
        """
        return self._queries.console_rows()

    def console(self) -> bytes:
        """Return all that the guest wrote to its first serial port."""
        return bytes(byte for _time, byte in self.console_rows())

    def console_times(self) -> list[int]:
        """Return the time at which the guest sent each byte of `console()`."""
        return [time for time, _byte in self.console_rows()]

    @property
    def has_screen(self) -> bool:
        """Whether the machine has a graphics card, and the recording has its screen."""
        return picture.has_screen(self._store)

    def when_shown(self, text: str, jobs: int | None = None) -> list[Appearance]:
        """List each time that a text appeared on a text screen, oldest first.

        A text that only scrolls does not appear again. This replays the parts of the recording in
        which the guest drew, on `jobs` cores.

        >>> rec.when_shown("PANIC")
        [Appearance(time=9120344, row=24)]
        """
        return appearances(self._store, text, jobs)

    @cached_property
    def bookmarks(self) -> Bookmarks:
        """The named times of this recording, as a dictionary that you can change.

        >>> rec.bookmarks["crash"] = machine.time
        >>> machine.seek(rec.bookmarks["crash"])
        """
        return Bookmarks(self._store)

    def replay(self) -> Machine:
        """Return a new machine that stands at `start`. Several can be open at once."""
        machine = Machine(self._fresh, self._kernel, self._functions)
        self._machines.add(machine)
        return machine

    def verify(
        self,
        jobs: int | None = None,
        follow: bool = False,
        each: Callable[[Verdict], object] = lambda _verdict: None,
        scheduler: str | None = None,
    ) -> list[ReplayError]:
        """Replay the whole recording, and return the failures. An empty list means it is sound.

        The list has the first failure of each interval, and then any damage to the file as a whole.
        `each` is called with a `Verdict` for each interval, in their order, while the check goes
        on. With `follow`, it goes on beside a running recorder until that ends.
        """
        return verify(self._fresh, jobs, follow, each, scheduler)

    def follow_index(self, jobs: int | None = None) -> Iterator[int]:
        """Build the index beside a running recorder, until the recorder ends.

        Whenever the index has grown, this yields the time that it now reaches.
        """
        self._store.refresh()
        return self._indexer.follow(jobs)

    def trim(
        self,
        output: str | os.PathLike[str],
        start: int | None = None,
        end: int | None = None,
        force: bool = False,
        encrypt: bool | None = None,
        key: str | bytes | None = None,
    ) -> None:
        """Copy the times from `start` to `end` into a new recording, which needs no other file.

        Times keep their numbers. An existing `output` is replaced only with `force`.

        The copy of an encrypted recording has the same pass phrase, unless `encrypt` is False. With
        a `key`, the copy is encrypted with that pass phrase. With only `encrypt=True`, it gets the
        one in the file that `BACKWALK_KEY_FILE` names.
        """
        first = None if start is None else checked_time(start, self)
        last = self.end if end is None else checked_time(end, self)
        marks = dict(self.bookmarks)
        trim.trim(self._store, Path(output), first, last, marks, force, encrypt, key)

    @property
    def drives(self) -> list[Drive]:
        """The guest's drives that have a medium, in the order of QEMU's command line."""
        return drives_of(self._fresh)

    def write_disk(
        self,
        output: str | os.PathLike[str],
        time: int | None = None,
        base: str | os.PathLike[str] | None = None,
        drive: int | None = None,
        force: bool = False,
        trust_base: bool = False,
    ) -> DiskImage:
        """Write a drive as it was at a time, by default the end, as a raw image.

        `base` is the drive's image from before the run, or from after it. Any other is refused with
        `ArgumentError`. Without a base, the output has only the sectors that the recording knows.
        A write is in the image if the time of its "disk-write" event is less than `time`.

        `drive` is by default the first that is no flash chip.
        `trust_base` accepts those parts of a large base that the recorder had no time to hash. An
        existing `output` is replaced only with `force`.

        >>> rec.write_disk("crash.img", rec.bookmarks["crash"], base="disk.qcow2").is_whole
        True
        """
        when = self.end if time is None else checked_time(time, self)
        source = None if base is None else Path(base)
        number = None if drive is None else whole_number(drive, "a drive")
        return image.write(self._fresh, number, when, source, Path(output), force, trust_base)

    def events(
        self,
        kinds: event_search.Kinds = None,
        start: int = 0,
        end: int | None = None,
        vector: event_search.Vectors = None,
        jobs: int | None = None,
        cpu: Cpus = None,
    ) -> Iterator[Event]:
        """Yield the events between two times, oldest first.

        `kinds` is one `EventKind` or several, and by default all. `vector` is a number, a name such
        as "PF", or several of those. Without `kinds`, it selects only exceptions. Exceptions are
        found by replaying, so they take longer to list than the other kinds. `cpu` selects the
        events of one CPU, or of several.

        >>> [(event.time, event.error_code, hex(event.cr2)) for event in rec.events(vector="PF")]
        [(5312011, 2, '0x40001000')]
        """
        return event_search.search(
            self._store, self._queries.span(start, end), kinds, vector, jobs, cpu
        )

    def calls(
        self,
        function: str | Iterable[str],
        start: int = 0,
        end: int | None = None,
        pid: int | str | None = None,
        jobs: int | None = None,
    ) -> list[Call]:
        """List the calls of a function, or of several, that begin between two times, oldest first.

        The function is the kernel's or a module's. With `pid`, only that process's calls count, and
        the function may also be in its program or its libraries. A `SymbolWarning` names inlined
        copies, which are left out.

        >>> [(call.args["n"], call.result, call.caller) for call in rec.calls("square")][:2]
        [(1, 1, 'accumulate'), (2, 4, 'accumulate')]
        """
        return self._functions.calls(function, start, end, pid, jobs)

    def build_index(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        """Build the index now, unless the file has it.

        Otherwise the first question about page tables builds it. `last_write`, `dataflow` and
        watchpoints never wait for it, and are much quicker once it is there.
        """
        self._store.refresh()
        self._indexer.finish(jobs, scheduler)

    def index_in_background(self) -> None:
        """Start to build the index at a low priority, and return at once.

        A query that needs the index waits for it. `close` abandons the work.
        """
        self._indexer.start()

    def pte_history(
        self,
        vaddr: int,
        cr3: int | None = None,
        level: int | None = None,
        start: int = 0,
        end: int | None = None,
        pid: int | str | None = None,
    ) -> list[PteChange]:
        """List the changes to the page-table entries that mapped an address, oldest first.

        By default these are the leaf entries. `level` selects one level instead, from 1 for the PTE
        up to 5.

        >>> [(change.by, sorted(change.set)) for change in rec.pte_history(0x40000000)]
        [('cpu', ['P', 'RW']), ('mmu', ['A']), ('mmu', ['D']), ('cpu', [])]
        """
        return self._queries.pte_history(vaddr, cr3, level, start, end, pid)

    def entry_history(self, entry: int, start: int = 0, end: int | None = None) -> list[PteChange]:
        """List the changes to the page-table entry at a guest-physical address, oldest first."""
        return self._queries.entry_history(entry, start, end)

    def absent_entry(self, value: int, level: int = 1) -> AbsentEntry | None:
        """Decode what Linux keeps in an entry that is not present, such as a swap slot.

        The result is None if the value is present, is zero, or is not one that Linux writes. This
        needs vmlinux.

        >>> rec.absent_entry(0x0FFF_FFFF_FFFB_FE0A)
        AbsentEntry(kind=<AbsentKind.SWAP: 'swap'>, type=1, offset=512, frame=None)
        """
        return self._queries.absent_entry(value, level)

    def when_set(
        self,
        vaddr: int,
        bit: str,
        cr3: int | None = None,
        before: int | None = None,
        pid: int | str | None = None,
    ) -> PteChange | None:
        """Find the last change that set a bit in the leaf entry of an address, or return None.

        `bit` is a name such as "dirty", "D" or "writable". With `before`, only changes with
        `time < before` count.

        >>> rec.when_set(0x40000000, "dirty").by
        <Writer.MMU: 'mmu'>
        """
        return self._queries.last_flip(vaddr, bit, cr3, before, pid, to_set=True)

    def when_cleared(
        self,
        vaddr: int,
        bit: str,
        cr3: int | None = None,
        before: int | None = None,
        pid: int | str | None = None,
    ) -> PteChange | None:
        """Like `when_set`, but find the last change that cleared the bit."""
        return self._queries.last_flip(vaddr, bit, cr3, before, pid, to_set=False)

    def mappings(
        self, paddr: int, cr3: int | None = None, pid: int | str | None = None
    ) -> list[Mapping]:
        """List each virtual address that ever mapped a physical address, oldest first.

        >>> [hex(mapping.vaddr) for mapping in rec.mappings(0x106000)]
        ['0x106000', '0x40000000']
        """
        return self._queries.mappings(paddr, cr3, pid)

    def working_set(
        self,
        start: int = 0,
        end: int | None = None,
        cr3: int | None = None,
        pid: int | str | None = None,
        exact: bool = False,
    ) -> list[UsedPage]:
        """List the pages that were used between two times, by address.

        By default these are the pages whose entries gained the accessed or the dirty bit. That is
        what a kernel sees, and it misses a page whose bit was already set. With `exact`, Backwalk
        replays the span, and lists every 4 KiB page that was read, written or executed.
        """
        return self._queries.working_set(start, end, cr3, pid, exact)

    def address_space(
        self,
        time: int,
        cr3: int | None = None,
        pid: int | str | None = None,
        user: bool = False,
        cpu: int | None = None,
    ) -> list[Region]:
        """List all that one address space maps at a time.

        Without `cr3` or `pid`, it is the space that is in CR3 at that time, on `cpu` or else on the
        running CPU. With `user`, the list has only the pages that user mode can reach.

        >>> [(hex(region.vaddr), region.size) for region in rec.address_space(rec.end)]
        [('0x0', 2097152), ('0x40000000', 4096)]
        """
        return space.regions_of(*self._queries.spaces([time], cr3, pid, user, cpu))

    def space_diff(
        self,
        start: int,
        end: int,
        cr3: int | None = None,
        pid: int | str | None = None,
        user: bool = False,
        cpu: int | None = None,
    ) -> list[Difference]:
        """List how one address space differs between the times `start` and `end`.

        Without `cr3` or `pid`, it is the space that is in CR3 at `end`, on `cpu` or else on the
        running CPU. With `user`, only the pages that user mode can reach are compared.
        """
        return space.differences(*self._queries.spaces([start, end], cr3, pid, user, cpu))

    def processes(self) -> list[Process]:
        """List every process of a Linux guest, oldest first.

        This needs vmlinux only if the guest's kernel lacks BTF or a full kallsyms table.

        >>> [(process.pid, process.name) for process in rec.processes()][:2]
        [(1, 'init'), (2, 'kthreadd')]
        """
        return self._queries.processes()

    @property
    def user_program(self) -> Path | None:
        """The user program that was given to `open`, or None."""
        return self._kernel.lives.host_files.program

    def process(
        self, pid: int | str | None = None, machine: Machine | None = None
    ) -> ProcessReplay:
        """Debug one Linux process, given by its pid or its name.

        Without `pid`, it is the process that runs the program that you gave to `open`. It gets a
        new machine at its `program_start`, unless you give a `machine`, which stays where it is.

        >>> print(rec.process("greeter").ending)
        is killed by SIGSEGV
        """
        self._store.refresh()
        life, start = choice.choose(self._kernel.lives, pid, machine.time if machine else 0)
        if not machine:
            machine = self.replay()
            machine.seek(start)
        return ProcessReplay(life, machine, start)

    def timeline(
        self, vaddrs: int | Iterable[int], cr3: int | None = None, pid: int | str | None = None
    ) -> str:
        """Draw the history of one page or several, and return it as a self-contained HTML page."""
        return self._queries.timeline(vaddrs, cr3, pid)

    def stale_uses(
        self, jobs: int | None = None, most: int = MOST_USES, in_flight: bool = False
    ) -> list[StaleUse]:
        """Find missing TLB flushes, by listing the accesses that went through stale entries.

        This replays the whole recording, and lists the oldest access first. `in_flight` adds the
        accesses that came while the writer could still flush, which are not bugs. Once `most` uses
        of either kind are listed, each further store to an entry adds only one use.

        >>> [(use.access, use.lost, use.verdict) for use in rec.stale_uses()]
        [('write', 'dirty', 'own')]
        """
        return self._queries.stale_uses(jobs, most, in_flight)

    def races(
        self, start: int = 0, end: int | None = None, benign: bool = False, jobs: int | None = None
    ) -> list[Race]:
        """List the pairs of accesses by different CPUs that race, likeliest first.

        A race need not be a bug. `benign` adds the pairs that are probably meant, such as those on
        a lock's own word. This replays the recording wherever its CPUs take turns.

        >>> [(race.variable, race.first.access, race.second.access) for race in rec.races()]
        [('sensor.calibration', 'write', 'read')]
        """
        return self._queries.races(self.bookmarks, start, end, benign, jobs).races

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
        cpu: Cpus = None,
    ) -> "Trace":
        """Select the memory accesses between two times. This needs pyarrow.

        `access` has the letters r for reads, w for writes and x for instruction fetches. `ranges`
        limits the trace to some bytes. Each range is an address and a size, and the address is
        virtual unless `physical` is true. `by` says whose accesses count: "cpu", "mmu", "dma",
        "patch", several of those, or "all". `cpu` limits it to the turns of one CPU, or of several.

        >>> rec.trace(access="w", ranges=[(0x40000000, 8)]).read_all()["value"].to_pylist()
        [100, 150]
        """
        return self._queries.trace(start, end, access, ranges, cr3, pid, by, physical, cpu)

    def check_vaddr(self, vaddr: int) -> None:
        """Raise `AddressError` if an address is not canonical in any mode that the guest used."""
        self._queries.check_vaddr(vaddr)
