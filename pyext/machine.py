"""`Machine`, the public face of one replay. navigation/ and linux/ do the work."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .analysis.allocations.life import Allocation
from .analysis.calling.copy import MachineCopy
from .analysis.calls.call import PastCall
from .analysis.core.writing import write_core
from .analysis.dataflow.following import Follower
from .analysis.dataflow.hops import Hop, Operand
from .analysis.dataflow.starts import Start, start_at
from .analysis.function_queries import FunctionQueries
from .analysis.screen.picture import Screen, check_has_screen, screen_at
from .engine.client import Engine
from .engine.messages import CodePage
from .engine.protocol import Entering, StopReason
from .events import Event
from .linux import anchors
from .linux.kernel import Kernel, Programs
from .navigation import bisection, instructions, searches
from .navigation.cursor import Cursor
from .registers import Registers
from .store import Store
from .symbols.loaded import Definition, LoadedFile, Location
from .symbols.table import Symbol, Symbols
from .text.progress import progress_bar
from .text.ranges import checked_address, whole_number
from .triggers import Stop, Trigger, Write
from .x86.disassembly import Instruction
from .x86.entries import PageTableEntry
from .x86.tlb import TlbEntry

if TYPE_CHECKING:
    import drgn


class Cpu:
    """One of a machine's CPUs, from `Machine.cpus`. It follows the machine through time.

    Its members are those of `Machine` with the same names, but they use this CPU's registers, page
    tables and TLB. They raise `ArgumentError` while the CPU is not plugged in.

    >>> [hex(cpu.regs.rip) for cpu in machine.cpus]
    ['0xffffffff81a2e1c4', '0x401a7c']
    """

    def __init__(self, machine: "Machine", number: int) -> None:
        self._machine = machine
        self._kernel = machine._kernel
        self._cursor = cursor = machine._cursor
        self._number = number
        self._reader = cursor.on(number)

    def __repr__(self) -> str:
        return f"<CPU {self.number}>"

    @property
    def number(self) -> int:
        """Its number, from 0. In a debugger, its thread has this number plus one."""
        return self._number

    @property
    def time(self) -> int:
        """The machine's time."""
        return self._cursor.time

    @property
    def present(self) -> bool:
        """Whether it is plugged in now. A CPU that the guest has taken offline still is."""
        return self.number in self._cursor.roster.present

    @property
    def regs(self) -> Registers:
        """Its registers now. `regs.halted` is 1 while it waits in HLT, or has not been started."""
        return self._reader.regs

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        """Read up to `size` bytes, and stop at the first byte that is not mapped to RAM or ROM."""
        return self._reader.peek(address, size, physical)

    def read(self, vaddr: int, size: int) -> bytes:
        """Read virtual memory through its page tables."""
        return self._reader.read(vaddr, size)

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        """Walk its page tables for an address."""
        return self._reader.walk(vaddr)

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        """Return the physical address that it maps a virtual one to, or None."""
        return self._reader.translate(vaddr, root)

    def physical_address(self, vaddr: int) -> int:
        """Like `translate`, but raise `AddressError` unless the address maps to RAM or ROM."""
        return self._reader.physical_address(vaddr)

    def tlb(self, vaddr: int | None = None, *, everything: bool = False) -> list[TlbEntry]:
        """List the entries of its own TLB, or only the entry that covers `vaddr`."""
        return self._reader.tlb(vaddr, everything)

    def symbol(self, name: str) -> Symbol:
        """Look up a symbol. For a per-CPU variable of Linux, give this CPU's own copy."""
        return self._definition(name).symbol

    def _definition(self, name: str) -> Definition:
        return self._kernel.on_cpu(self._machine, self.number, self._kernel.linked(self.time, name))

    def _user_files(self) -> Iterable[LoadedFile]:
        return self._kernel.files.user_files(self._machine, self.number)

    def backtrace(self) -> list[Location]:
        """List its next instruction and then each caller, from the kernel into the user's code."""
        return self._kernel.files.backtrace(self.time, self, self._user_files)

    def locate(self, address: int) -> Location:
        """Say what lies at an address now. A user address is that of the process on this CPU."""
        return self._kernel.files.locate(self._machine, checked_address(address), self.number)

    def stack_trace(self) -> "drgn.StackTrace":
        """Return Linux's stack from this CPU's next instruction. This needs vmlinux and drgn."""
        return self._kernel.stack_of(self._machine, self.number)

    def current_task(self) -> "drgn.Object":
        """Return the `struct task_struct *` that Linux has on it. This needs vmlinux and drgn.

        >>> [cpu.current_task().comm.string_() for cpu in machine.cpus]
        [b'swapper/0', b'cat']
        """
        return self._kernel.task_on(self._machine, self.number)

    def disassemble(self, address: int | None = None, count: int = 1) -> list[Instruction]:
        """Decode instructions in its mode, from an address or else from its next instruction."""
        return instructions.disassemble(self._reader, address, count)

    def last_write(self, vaddr: int, size: int) -> Write | None:
        """Find the last write, by any CPU or device, to the memory that it has at an address."""
        return searches.last_write(self._cursor, vaddr, size, self.number)

    def dataflow(
        self, place: int | str | Operand, size: int | None = None, limit: int | None = None
    ) -> list[Hop]:
        """Follow the value in one of its registers, or at an address of its, backwards."""
        follower = Follower(self._cursor, self._machine._locate_at)
        return follower.hops(self._start(place, size), limit)

    def _start(self, place: int | str | Operand, size: int | None) -> Start:
        return start_at(self, place, size)

    def history(self, count: int = 30) -> list[PastCall]:
        """List the last calls that led up to now, in the thread that it runs."""
        return self._machine._functions.history(self._machine, self.number, count)

    def next_events(self) -> list[Event]:
        """List the logged events of the machine's next step, if that step is this CPU's."""
        return self._cursor.next_events() if self._cursor.cpu == self.number else []


class Machine:
    """A replay of the recorded machine, which you can move to any time and inspect.

    Get one from `Recording.replay`, and use it in a `with` block or call `close`. Nothing that you
    do to it changes what the guest does. If a move fails, the machine stays where it was.
    """

    def __init__(self, store: Store, kernel: Kernel, functions: FunctionQueries) -> None:
        self._programs = Programs(kernel)
        self._kernel = kernel
        self._functions = functions
        self._engine = Engine(store.path)
        self._copies: list[MachineCopy] = []
        self._cursor = Cursor(store, self._engine, partial(anchors.placements, kernel))

    def close(self) -> None:
        """End the processes that replay this machine."""
        for throwaway in self._copies:
            throwaway.close()
        self._cursor.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def time(self) -> int:
        """The time at which the machine stands, as a number of steps."""
        return self._cursor.time

    def seek(self, time: int) -> None:
        """Go to a time. One outside the recording raises `TimeError`."""
        self._cursor.seek(time)

    def step(self, count: int = 1) -> None:
        """Go `count` steps forwards, or backwards if `count` is negative.

        The delivery of an interrupt is a step too, so this enters handlers. `stride` does not.
        """
        self.seek(self.time + whole_number(count, "a number of steps"))

    def run(
        self, limit: int, triggers: Trigger | Iterable[Trigger] = (), stop_on: int | None = None
    ) -> Stop:
        """Run forwards or backwards towards the time `limit`, and stop early if a trigger is hit.

        At a breakpoint the machine stops before the instruction runs. A breakpoint at the place
        where the run starts does not stop it. At a watchpoint the machine stops after the access
        when it runs forwards, and before the access when it runs backwards. If `stop_on` is a file
        descriptor, any input on it interrupts the run.

        >>> machine.run(0, [Trigger(StopReason.WRITE, 0x40000000, 8)])
        Stop(reason=<StopReason.WRITE: 2>, time=7361520, address=1073741824, cpu=0)
        """
        return self._cursor.run(limit, triggers, stop_on)

    def stride(
        self,
        backwards: bool = False,
        triggers: Trigger | Iterable[Trigger] = (),
        stop_on: int | None = None,
        cpu: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        """Go one instruction forwards or backwards, and step over what comes between.

        It passes over DMA, and over any interrupt or fault whose handler returns. `triggers` and
        `stop_on` can stop it on the way, as in `run`. Otherwise the reason of the stop is `LIMIT`.
        With `enter_handlers`, it makes just one step of the CPU, which may be a delivery.

        The instruction is that of the CPU with the number `cpu`, or else of the running one. The
        machine stops where that CPU is about to run again, and the others move meanwhile. If it
        never runs again, the machine stops at the end of the recording, or at its start. If
        an interrupted task goes on on another CPU, the step follows it there, unless you gave
        `cpu`. Then it enters the handler.

        >>> machine.stride(backwards=True).reason
        <StopReason.LIMIT: 0>
        """
        enters = Entering.EVERYTHING if enter_handlers else Entering.NOTHING
        return self._cursor.step_over(backwards, triggers, stop_on, cpu, enters)

    def anchored(self, trigger: Trigger, name: str) -> Trigger:
        """Tie a trigger to the symbol `name` of a Linux module, and return the new trigger.

        The new trigger moves with the symbol each time that the module is loaded, and is not hit
        while the module is not loaded. The trigger comes back unchanged if `name` is not a
        module's symbol, or if the trigger's address is outside that symbol.
        """
        return anchors.anchored(self._kernel, self, trigger, name)

    def placed(self, trigger: Trigger) -> Trigger | None:
        """Return an anchored trigger at its address now, or None if its module is not loaded."""
        return anchors.placed_at(self._kernel, trigger, self.time, self.regs.pc)

    def last_write(self, vaddr: int, size: int) -> Write | None:
        """Find the last write before now to `size` bytes at a virtual address, or return None.

        It watches the physical memory that the address maps to now. So it also finds a write
        through another mapping, by DMA or by the MMU. The machine does not move.

        >>> machine.last_write(0x40000000, 8)
        Write(time=7361520, rip=1053092, old=100, new=150, by=<Writer.CPU: 'cpu'>, cpu=0)
        """
        return searches.last_write(self._cursor, vaddr, size)

    def last_write_phys(self, pieces: Sequence[tuple[int, int]]) -> Write | None:
        """Like `last_write`, but for physical memory. Each piece is an address and a size."""
        return searches.last_write_phys(self._cursor, pieces)

    def dataflow(
        self, place: int | str | Operand, size: int | None = None, limit: int | None = None
    ) -> list[Hop]:
        """Follow a value backwards through every copy of it, and return the hops, latest first.

        The value is `size` bytes at a virtual address or a symbol, or in a register such as "rax"
        or "xmm0". By default it is the whole symbol or register, or a word of the CPU's mode.

        The first hop is the last write. The last one computed the value, or brought it in. To go
        on from there, pass one of its `inputs`, which knows its own time. If the bytes came from
        different places, each part has hops of its own. With a `limit`, it stops after so many
        hops. The machine does not move.

        >>> [(hop.function, hop.kind.value) for hop in machine.dataflow(0x40000000, 8)]
        [('write_back', 'copied'), ('write_back', 'copied'), ('deposit', 'computed')]
        """
        return self.cpus[self.cpu].dataflow(place, size, limit)

    def _locate_at(self, address: int, time: int) -> Location:
        """Like `locate` at another time. The engine keeps no position, so a twin can share it."""
        twin = copy(self)
        vars(twin).pop("program", None)
        with closing(Cursor(self._cursor.store, self._engine)) as twin._cursor:
            twin._cursor.time = time
            return twin.locate(address)

    def history(self, count: int = 30) -> list[PastCall]:
        """List the last `count` calls that led up to now, oldest first. The machine does not move.

        They are those of the thread that the running CPU is in, wherever that thread ran before.
        Other threads are left out, and so are the interrupts and system calls that have returned.

        >>> [(call.depth, call.function, call.result) for call in machine.history(3)]
        [(0, 'accumulate', None), (1, 'square', 9), (0, 'fill_buffer', None)]
        """
        return self.cpus[self.cpu].history(count)

    def allocations(self, vaddr: int, jobs: int | None = None) -> list[Allocation]:
        """List the allocations and frees that have covered an address of Linux, up to now.

        The oldest comes first. This needs vmlinux. The first call replays the recording as far as
        now, on `jobs` cores, and later calls read the cache. The machine does not move.

        >>> [(one.kind, one.cache, one.stack[1].function) for one in machine.allocations(at)[-2:]]
        [('alloc', 'kmalloc-64', 'kmalloc_trace'), ('free', 'kmalloc-64', 'close_session')]
        """
        return self._functions.allocations(vaddr, self.time, jobs)

    def run_to(self, place: int | str, backwards: bool = False) -> Stop | None:
        """Run until the instruction at an address or a symbol is about to run.

        If that never happens, the machine stops at the end of the recording, or at its start, and
        the result is None. The symbol of a Linux module is found wherever the module is loaded.

        >>> while machine.run_to("do_exit"):
        ...     print(machine.time)
        """
        trigger = anchors.trigger_at(self._kernel, self, StopReason.BREAKPOINT, place)
        return searches.next_hit(self._cursor, trigger, backwards)

    def run_to_access(
        self, place: int | str, size: int = 1, access: str = "w", backwards: bool = False
    ) -> Stop | None:
        """Run until `size` bytes at an address or a symbol are accessed, or return None.

        `access` is "r" for a read, "w" for a write, or "rw" for either.
        """
        trigger = anchors.trigger_at(self._kernel, self, searches.watch_for(access), place, size)
        return searches.next_hit(self._cursor, trigger, backwards)

    def bisect(
        self, predicate: Callable[[Self], object], start: int = 0, end: int | None = None
    ) -> int | None:
        """Go to the first time at which `predicate(machine)` is true, and return that time.

        The predicate should stay true from then until `end`. If it does not, you get one of the
        times at which it turns true. If it is false at both `start` and `end`, the machine does
        not move, and the result is None.

        >>> machine.bisect(lambda m: m.regs.cr0 >> 31)
        5312007
        """
        return bisection.bisect(self._cursor, lambda: predicate(self), start, end)

    def _code_pages(self, interval: int) -> list[CodePage]:
        return self._cursor.engine.code_pages(interval)

    @property
    def symbols(self) -> Symbols:
        """The same as `Recording.symbols`, but it raises `ArgumentError` if there are none.

        If an EFI program is loaded several times, they are those of its latest load by now.
        """
        return self._kernel.symbols_at(self.time, "a name")

    def symbol(self, name: str) -> Symbol:
        """Look up a symbol by its name.

        Unlike `symbols`, this also finds the symbols of Linux modules, and gives the real address
        of the running CPU's copy of a per-CPU variable.
        """
        return self._kernel.symbol(self, name)

    def name_at(self, address: int) -> str | None:
        """Return the symbol and the offset of an address, such as "do_exit+0x2c", or None.

        This also covers the modules that Linux has loaded now.
        """
        return self._kernel.name_at(self, checked_address(address))

    def locate(self, address: int) -> Location:
        """Return the file, the symbol and the source lines that an address has now.

        >>> machine.locate(machine.regs.pc).line
        SourceLine(function='kfree', file='mm/slab_common.c', line=1012)
        """
        return self._kernel.files.locate(self, checked_address(address))

    def files(self) -> list[LoadedFile]:
        """List the files that are loaded now: the kernel, its modules, and the process's."""
        return self._kernel.files.at(self)

    def definitions(self, name: str, clones: bool = False) -> list[Definition]:
        """List each symbol with this name that the kernel or a module ever has, with its times.

        `clones` adds the compiler's copies of a function, such as `name.isra.0`.

        >>> [(one.file.name, one.times) for one in machine.definitions("dummy_init_module")]
        [('dummy', range(1466410512, 1467021937))]
        """
        return self._kernel.files.definitions(name, clones)

    def disassemble(self, place: int | str | None = None, count: int = 1) -> list[Instruction]:
        """Decode up to `count` instructions, in the mode that the CPU is in now.

        It starts at an address or a symbol, or by default at the next instruction to run.

        >>> machine.disassemble()[0].text
        'mov qword ptr [rax], rdx'
        """
        address = self.symbol(place).address if isinstance(place, str) else place
        return instructions.disassemble(self._cursor, address, count)

    @property
    def program(self) -> "drgn.Program":
        """The kernel as a `drgn.Program`. It always reads the machine at its current time.

        >>> machine.program["init_task"].comm
        (char [16])"swapper/0"
        """
        return self._programs.at_time_of(self)

    def backtrace(self) -> list[Location]:
        """List the next instruction and then each caller, for any guest with a symbol file.

        It goes on through Linux's interrupts, exceptions and system calls into the user's code.
        An inlined call is in the `lines` of its function's `Location`.

        >>> [place.function for place in machine.backtrace()][-4:]
        ['entry_SYSCALL_64_after_hwframe', 'write', 'main', '_start']
        """
        return self.cpus[self.cpu].backtrace()

    def stack_trace(self) -> "drgn.StackTrace":
        """Return Linux's stack from the current instruction. This needs vmlinux and drgn.

        For another CPU, use `cpus[n].stack_trace`, and for any task `program.stack_trace`.
        """
        return self._kernel.stack_of(self, self.cpu)

    @property
    def cpu(self) -> int:
        """The number of the CPU whose step is next. `regs`, `read`, `walk` and `tlb` are its."""
        return self._cursor.cpu

    @property
    def cpus(self) -> list[Cpu]:
        """All CPUs by their numbers, whether they are running now or parked."""
        return [Cpu(self, number) for number in range(self._cursor.store.cpus)]

    @property
    def regs(self) -> Registers:
        """The running CPU's registers now. The object keeps its values when the machine moves."""
        return self._cursor.regs

    @property
    def has_long_mode(self) -> bool:
        """Whether the guest's CPU model can run 64-bit code."""
        return self._engine.has_long_mode()

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        """Read up to `size` bytes, and stop at the first byte that is not mapped to RAM or ROM."""
        return self._cursor.peek(address, size, physical)

    def read(self, vaddr: int, size: int) -> bytes:
        """Read virtual memory, or raise `AddressError` if a byte is not mapped to RAM or ROM.

        The read goes through the page tables as they are now, and never through the TLB.
        """
        return self._cursor.read(vaddr, size)

    def read_phys(self, address: int, size: int) -> bytes:
        """Read physical memory, or video memory. Any other device's raises `AddressError`."""
        return self._cursor.read_phys(address, size)

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        """Walk the page tables for an address, and return each entry from the top level down.

        The list ends at the leaf, or at an entry that is not present. It is empty while paging is
        off.

        >>> [entry.level for entry in machine.walk(0x40000000)]
        [4, 3, 2, 1]
        """
        return self._cursor.walk(vaddr)

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        """Return the physical address that a virtual one maps to now, or None if it is unmapped.

        The result takes the A20 gate into account, and may be in a device's memory. To look into
        another address space than the one in CR3, give the address of its top table as `root`.
        """
        return self._cursor.translate(vaddr, root)

    def physical_address(self, vaddr: int) -> int:
        """Like `translate`, but raise `AddressError` unless the address maps to RAM or ROM.

        >>> hex(machine.physical_address(0x40000000))
        '0x106000'
        """
        return self._cursor.physical_address(vaddr)

    def tlb(self, vaddr: int | None = None, *, everything: bool = False) -> list[TlbEntry]:
        """List the TLB's pages by address, or only the one that an access to `vaddr` would use.

        The whole list includes the pages of other PCIDs. `everything` adds the cached upper entries
        and PAE's registers, and with `vaddr` it lists every entry that covers the address.

        A recording of format 1 that was made under KVM has no TLB, and raises `ArgumentError`.

        >>> [entry.lost for entry in machine.tlb(0x40000000)]
        [<Loss.DIRTY: 'dirty'>]
        """
        return self._cursor.tlb(vaddr, everything)

    def _new_copy(self) -> MachineCopy:
        self._copies.append(MachineCopy(self._cursor.store, self._kernel, self))
        return self._copies[-1]

    def copy(self, cpu: int | Cpu | None = None) -> MachineCopy:
        """Make a throwaway copy of the machine as it is now, to call functions on.

        They run on the running CPU, unless `cpu` is another one, its number, or a process's
        `Thread`. The copy stays as it is when the machine moves, and is closed with it.
        """
        throwaway = self._new_copy()
        throwaway.renew(cpu)
        return throwaway

    @cached_property
    def _copy_for_calls(self) -> MachineCopy:
        return self._new_copy()

    def call(
        self,
        function: int | str,
        *arguments: object,
        cpu: int | Cpu | None = None,
        steps: int | None = None,
        returns: "str | type[int] | type[float] | drgn.Type | None" = None,
    ) -> Any:
        """Call a function of the guest on a fresh copy of the machine, and return its result.

        `MachineCopy.call` has the details. A result that is a pointer leads into that copy, until
        the next `call`.

        >>> machine.call("kasprintf", 0xCC0, "%pS", machine.regs.rip).string_()
        b'vfs_write+0x0/0x3a0'
        """
        self._copy_for_calls.renew(cpu)
        return self._copy_for_calls.call(function, *arguments, steps=steps, returns=returns)

    def write_core(self, path: str | os.PathLike[str], force: bool = False) -> bool:
        """Write the machine as it is now into an ELF core file, for drgn, crash or gdb.

        The file appears whole or not at all, and only its owner can read it. Only `force` replaces
        a file that exists. The result says whether Linux's own VMCOREINFO is in it.
        """
        store, symbols = self._cursor.store, self._kernel.symbols()
        return write_core(self, self._engine, store, symbols, Path(path), force, progress_bar)

    def screen(self) -> Screen:
        """Return what the guest's screen shows now, or raise `ArgumentError` if it has none.

        >>> machine.screen().text.splitlines()[0]
        'Booting from Hard Disk...'
        """
        check_has_screen(self._cursor.store)
        return screen_at(self._engine, self.time)

    def digest(self) -> bytes:
        """Hash the registers, all RAM and the TLB. A time has one hash, however you reach it."""
        return self._engine.digest(self.time)

    def next_events(self) -> list[Event]:
        """List the logged events of the next step, such as the delivery of an interrupt."""
        return self._cursor.next_events()

    def take_shortcuts(self, take: bool) -> None:
        """Turn the replay's shortcuts on or off, to check Backwalk itself.

        While they are off, a run replays every step, and no earlier state is kept in memory.
        """
        self._cursor.take_shortcuts(take)

    def outlive_engines(self) -> None:
        """Keep this machine usable if the process that replays it dies.

        The call that meets the death raises `EngineError`. The next call starts a new process, and
        goes on at the same time.
        """
        self._engine.restarts = True

    def scramble_blocks(self, seed: int) -> None:
        """Translate guest code in blocks of random lengths, to check Backwalk itself.

        No answer may change. The seed 0 goes back to normal translation.
        """
        self._engine.scramble(seed % 2**32)
