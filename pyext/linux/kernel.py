"""The recorded kernel as its symbol file shows it. A recording and its machines share one."""

import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from ..errors import ArgumentError, Error, SymbolWarning, TimeError
from ..store import Store
from ..symbols.table import Symbol, Symbols
from . import program
from .modules import LoadedSymbol, ModuleHistory
from .page_allocator import PageAllocator
from .per_cpu import PerCpuAreas
from .processes import Process, is_isolated, processes_in
from .task_events import task_events
from .views import KernelReplay

if TYPE_CHECKING:
    import drgn

_Found = TypeVar("_Found")


class Kernel:
    def __init__(
        self,
        store: Store,
        symbols: Callable[[], Symbols | None],
        replay: Callable[[], KernelReplay],
    ) -> None:
        self.symbols = symbols
        self._store = store
        self._replay = replay
        self._has_warned = False
        self._modules = ModuleHistory()
        # With the end that the recording had then.
        self._processes: tuple[int, list[Process]] | None = None

    def needed_symbols(self, purpose: str) -> Symbols:
        if symbols := self.symbols():
            return symbols
        raise ArgumentError(
            f"{purpose} needs the kernel's symbols: give its ELF file with debug information, "
            "for Linux the vmlinux (Debian has it in linux-image-*-dbg), as --symbols FILE or "
            'as backwalk.open(path, symbols="vmlinux")'
        )

    @property
    def _is_linux(self) -> bool:
        symbols = self.symbols()
        return bool(symbols and symbols.linux_text and symbols.bits == 64)

    def _linux_symbols(self, purpose: str) -> Symbols:
        symbols = self.needed_symbols(purpose)
        if not self._is_linux:
            raise ArgumentError(f"{purpose} needs an x86-64 Linux, and {symbols.path} is none")
        return symbols

    @cached_property
    def _facts(self) -> tuple[bytes, bool]:
        """Its vmcoreinfo, and whether it isolates page tables."""
        symbols = self._linux_symbols("drgn")
        with closing(self._replay()) as machine:
            program.stand_in_kernel(machine, symbols, self._store.checkpoints)
            return program.vmcoreinfo(machine, symbols), is_isolated(machine, symbols)

    def program_for(self, machine: KernelReplay) -> "drgn.Program":
        symbols = self.needed_symbols("drgn")
        if self._is_linux:
            return program.linux_program(machine, symbols, self._facts[0])
        return program.plain_program(machine, symbols)

    def stack_of(self, machine: KernelReplay, cpu: int) -> "drgn.StackTrace":
        self._linux_symbols("a stack trace")
        if not (regs := machine.cpus[cpu].regs).pc >> 63:
            which = f"CPU {cpu}" if len(machine.cpus) > 1 else "the CPU"
            raise ArgumentError(f"{which} is not in the kernel's code at time {machine.time}")
        return program.current_stack(machine.program, regs)

    def task_on(self, machine: KernelReplay, cpu: int) -> "drgn.Object":
        areas = PerCpuAreas(self._linux_symbols("the current task"))
        offset = areas.needed_offset_of(machine, cpu, "the current task")
        return program.current_task(machine.program, offset)

    @property
    def processes(self) -> list[Process]:
        if not self._processes or self._processes[0] != self._store.end:
            symbols = self._linux_symbols("finding processes")
            _core_info, isolated = self._facts
            end, events = self._store.end, task_events(self._store, symbols, self._replay)
            self._processes = end, processes_in(events, isolated)
        return self._processes[1]

    @cached_property
    def _scout(self) -> KernelReplay:
        return self._replay()

    def page_allocator(self, time: int) -> PageAllocator:
        """With the memory map as it is at that time."""
        if not self._is_linux:
            return PageAllocator(None)
        self._scout.seek(time)
        return PageAllocator(self._scout)

    @cached_property
    def _obstacle(self) -> str | None:
        """Why the symbols of modules cannot be read."""
        try:
            program.import_drgn()
        except Error:
            return "the symbols of modules need drgn: pip install 'backwalk[linux]'"
        return None

    def _in_modules(
        self, machine: KernelReplay, find: Callable[["drgn.Program"], _Found | None]
    ) -> _Found | None:
        if not self._obstacle:
            try:
                its_program = machine.program
            except ArgumentError as error:
                if not self._store.live:  # or the kernel may be yet to start
                    self._obstacle = f"the symbols of modules cannot be read: {error}"
            else:
                return find(its_program)
        return None

    def name_at(self, when: KernelReplay | int, address: int) -> str | None:
        """`when` is a machine or a time, since modules come and go."""
        symbols = self.symbols()
        name = symbols.name_at(address) if symbols else None
        if name or not (program.MODULES_FROM <= address < program.MODULES_UNTIL and self._is_linux):
            return name
        with suppress(TimeError):  # a flight recorder may have dropped it by now
            if isinstance(when, int):
                self._scout.seek(when)
            machine = self._scout if isinstance(when, int) else when
            name = self._in_modules(machine, partial(program.name_in_module, address=address))
        if self._obstacle and not self._has_warned:
            self._has_warned = True
            warnings.warn(self._obstacle, SymbolWarning, stacklevel=3)
        return name

    def symbol(self, machine: KernelReplay, name: str, cpu: int | None = None) -> Symbol:
        """If its module is not loaded now, the address is from the next load, or else the last.

        A per-CPU variable is the copy of `cpu`, or else of the running CPU.
        """
        symbols = self.needed_symbols("a name")
        if found := symbols.find(name):
            if not symbols.is_per_cpu(found):
                return found
            return PerCpuAreas(symbols).copy_of(machine, machine.cpu if cpu is None else cpu, found)
        if not self._is_linux:
            return symbols.named(name)
        if found := self._in_modules(machine, partial(program.symbol_in_module, name=name)):
            return found
        if loads := self.loads_of(name):
            return next((load for load in loads if load.end > machine.time), loads[-1]).symbol
        rest = f", and {self._obstacle}" if self._obstacle else ", and nor has any module"
        raise ArgumentError(f"{symbols.path} has no symbol {name!r}{rest}")

    def loads_of(self, name: str) -> list[LoadedSymbol]:
        """Each load of a module with a symbol of this name. It is empty for the kernel's own."""
        if not self._is_linux or self.needed_symbols("a name").find(name):
            return []
        self._store.refresh()
        span = self._store.start, self._store.end

        def find(_program: "drgn.Program") -> list[LoadedSymbol]:
            return self._modules.loads_of(name, self._scout, *span)

        return self._in_modules(self._scout, find) or []
