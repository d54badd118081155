"""The recorded kernel as its symbol file shows it. A recording and its machines share one."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ArgumentError
from ..store import Store
from ..symbols.efi.image import Image
from ..symbols.efi.loads import ImageHistory
from ..symbols.loaded import Definition, LoadedFile
from ..symbols.table import Symbol, Symbols
from . import program
from .files import LoadedFiles
from .modules import ModuleHistory
from .page_allocator import PageAllocator
from .per_cpu import PerCpuAreas
from .processes import Process
from .user.lives import Lives
from .user.programs import HostFiles
from .views import KernelReplay

if TYPE_CHECKING:
    import drgn


class Kernel:
    def __init__(
        self,
        store: Store,
        symbols: Callable[[], Symbols | None],
        replay: Callable[[], KernelReplay],
        module_folders: Sequence[Path],
        host_files: HostFiles,
        image: Image | None = None,
    ) -> None:
        self.symbols = symbols
        self._store = store
        self._replay = replay
        modules = ModuleHistory(store, symbols, lambda: self._scout, module_folders)
        images = ImageHistory(store, image, module_folders, lambda: self._scout)
        self.files = LoadedFiles(symbols, modules, images)
        self.lives = Lives(
            store,
            lambda: symbols() and self._linux_symbols("finding processes"),
            replay,
            host_files,
        )
        self.files.user_files = self.lives.files_on

    def needed_symbols(self, purpose: str) -> Symbols:
        if symbols := self.symbols():
            return symbols
        raise ArgumentError(
            f"{purpose} needs the kernel's symbols: give its ELF file with debug information, "
            "for Linux the vmlinux (Debian has it in linux-image-*-dbg), as --symbols FILE or "
            'as backwalk.open(path, symbols="vmlinux")'
        )

    def symbols_at(self, time: int, purpose: str) -> Symbols:
        images = self.files.images
        return images.main_at(time).symbols if images.main else self.needed_symbols(purpose)

    @property
    def _is_linux(self) -> bool:
        symbols = self.symbols()
        return bool(symbols and symbols.linux_text and symbols.bits == 64)

    @property
    def _has_modules(self) -> bool:
        return self._is_linux or self.files.images.may_have_loads

    def _linux_symbols(self, purpose: str) -> Symbols:
        symbols = self.needed_symbols(purpose)
        if not self._is_linux:
            raise ArgumentError(f"{purpose} needs an x86-64 Linux, and {symbols.path} is none")
        return symbols

    @cached_property
    def _vmcoreinfo(self) -> bytes:
        symbols = self._linux_symbols("drgn")
        with closing(self._replay()) as machine:
            program.stand_in_kernel(machine, symbols, self._store.checkpoints)
            return program.vmcoreinfo(machine, symbols)

    def program_for(self, machine: KernelReplay) -> "drgn.Program":
        symbols = self.symbols_at(machine.time, "drgn")
        if self._is_linux:
            return program.linux_program(machine, symbols, self._vmcoreinfo)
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
        return self.lives.processes

    @cached_property
    def _scout(self) -> KernelReplay:
        return self._replay()

    def page_allocator(self, time: int) -> PageAllocator:
        """With the memory map as it is at that time."""
        if not self._is_linux:
            return PageAllocator(None)
        self._scout.seek(time)
        return PageAllocator(self._scout)

    def name_at(self, when: KernelReplay | int, address: int) -> str | None:
        """`when` is a machine or a time, since modules come and go."""
        return self.files.locate(when, address).name

    def linked(self, time: int, name: str) -> Definition:
        """If its module is not loaded then, it is from the next load, or else the last.

        The address of a per-CPU variable is its offset.
        """
        symbols = self.needed_symbols("a name")
        if (file := self.files.kernel) and (symbols.find(name) or not self._has_modules):
            return Definition(file, symbols.named(name), file.times)
        if loads := self.loads_of(name):
            return next((load for load in loads if load.times.stop > time), loads[-1])
        rest = self.files.modules.obstacle or "nor has any module"
        path = symbols.image or symbols.path
        raise ArgumentError(f"{path} has no symbol {name!r}" + f", and {rest}" * self._is_linux)

    def on_cpu(self, machine: KernelReplay, cpu: int, linked: Definition) -> Definition:
        """Turn a per-CPU variable of the kernel or of a module into a CPU's copy."""
        symbols = self.needed_symbols("a name")
        if not symbols.is_per_cpu(linked.symbol):
            return linked
        return linked._replace(symbol=PerCpuAreas(symbols).copy_of(machine, cpu, linked.symbol))

    def symbol(self, machine: KernelReplay, name: str) -> Symbol:
        """Like `linked`, but a per-CPU variable is the running CPU's copy."""
        return self.on_cpu(machine, machine.cpu, self.linked(machine.time, name)).symbol

    def per_cpu_offset(self, time: int, name: str) -> int | None:
        """None unless the kernel or a module has a per-CPU variable of this name."""
        with suppress(ArgumentError):
            symbol = self.linked(time, name).symbol
            if self.needed_symbols("a name").is_per_cpu(symbol):
                return symbol.address
        return None

    def loads_of(self, name: str) -> list[Definition]:
        """Each load of a module with a symbol of this name. It is empty for the kernel's own."""
        kernel = self.files.kernel
        if not self._has_modules or (kernel and kernel.symbols.find(name)):
            return []
        found, main = self.files.definitions(name), self.files.images.main
        own = [one for one in found if main and one.file.symbols.image == main.path]
        return own or found


class Programs:
    """One machine's `drgn.Program`s. Each load of an EFI program needs one of its own."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._made: dict[LoadedFile | None, drgn.Program] = {}

    def at_time_of(self, machine: KernelReplay) -> "drgn.Program":
        images = self._kernel.files.images
        load = images.main_at(machine.time) if images.main else None
        if load not in self._made:
            self._made[load] = self._kernel.program_for(machine)
        return self._made[load]
