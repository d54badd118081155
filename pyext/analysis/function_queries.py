"""The work behind `calls`, `history` and `allocations`. A recording and its machines share one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial

from ..engine.protocol import StopReason
from ..errors import ArgumentError
from ..linux import program
from ..linux.kernel import Kernel
from ..linux.layout.structs import Layout
from ..linux.processes import Process, chosen
from ..linux.views import KernelReplay
from ..store import Store
from ..symbols import kernel_memory
from ..symbols.loaded import LoadedFile
from ..text.ranges import checked_address, checked_span, whole_number
from ..triggers import Trigger
from .allocations.allocators import Watches
from .allocations.life import Allocation, Allocations, MemoryMap
from .calling.implementations import Implementations
from .calls.call import Call, PastCall
from .calls.functions import DebugInfos
from .calls.history import History
from .calls.naming import Names
from .calls.search import CallSearch, Subject

# Those of a kernel that is built never to move them.
_FIXED_MAP = {"page_offset_base": 0xFFFF_8880_0000_0000, "vmemmap_base": 0xFFFF_EA00_0000_0000}


class FunctionQueries:
    def __init__(self, store: Store, kernel: Kernel, replay: Callable[[], KernelReplay]) -> None:
        self._store, self._kernel, self._replay = store, kernel, replay
        self._infos = DebugInfos()
        self.implementations = Implementations(store, kernel, replay)
        self._allocations: tuple[LoadedFile, MemoryMap, Allocations] | None = None

    @property
    def _vmlinux(self) -> LoadedFile | None:
        file = self._kernel.files.kernel
        return file if file and file.symbols.linux_text and file.symbols.bits == 64 else None

    def _layout(self, is_known_linux: bool = False) -> Layout | None:
        """None if tasks cannot be read, as with a vmlinux that has lost its types."""
        if is_known_linux or self._vmlinux or self._kernel.lives.host_files.program:
            with suppress(ArgumentError):
                layout = self._kernel.lives.layout
                return layout if layout.has("task_struct.comm") else None
        return None

    def _subject(self, process: Process) -> Subject:
        life = self._kernel.lives.of(process.pid, process.start)
        return Subject(process, life.files, partial(self.implementations.of, life))

    def _subjects(self, pid: int | str | None) -> Iterator[Subject]:
        """With a user program and no pid, they are the processes that ever run that program."""
        lives = self._kernel.lives
        if pid is not None:
            pid = pid if isinstance(pid, str) else whole_number(pid, "a pid")
            for process in chosen(lives.processes, pid)[0]:
                yield self._subject(process) if process.spaces else Subject(process, [])
        elif wanted := lives.host_files.program:
            starters, pids = {life.process for life in lives.running(wanted)}, set()
            for process in lives.processes:
                if process in starters or (process.parent in pids and process.spaces):
                    life = lives.of(process.pid, process.start)
                    if lives.image_with(life, wanted):
                        pids.add(process.pid)
                        yield self._subject(process)
        else:
            self._kernel.needed_symbols("a function's name")

    def calls(
        self,
        functions: str | Iterable[str],
        start: int,
        end: int | None,
        pid: int | str | None,
        jobs: int | None,
    ) -> list[Call]:
        is_one = isinstance(functions, str) or not isinstance(functions, Iterable)
        given: list[object] = [functions] if is_one else list(functions)
        names = [name for name in given if isinstance(name, str) and name]
        if not names or names != given:
            raise ArgumentError(f"give the name of a function, or several, not {functions!r}")
        self._store.refresh()
        span, subjects = checked_span(start, end, self._store), list(self._subjects(pid))
        layout = self._layout(bool(subjects))
        search = CallSearch(self._store, self._kernel.files, self._infos, layout, subjects)
        return search.find(names, span, jobs)

    def history(self, machine: KernelReplay, cpu: int, count: int) -> list[PastCall]:
        files, regs = self._kernel.files, machine.cpus[cpu].regs
        names = Names(files, lambda: list(files.user_files(machine, cpu)))
        stack = regs.rsp if regs.code_bits == 64 else regs.ss_base + regs.rsp
        history = History(self._store, names, self._infos, self._layout())
        return history.before(machine.time, cpu, stack, count)

    def history_of_task(self, task: int, now: int, count: int) -> list[PastCall]:
        """For a task that is on no CPU. It saved its stack pointer when it left the last one."""
        lives = self._kernel.lives
        with closing(self._replay()) as machine:
            machine.seek(now)
            saved = task + lives.layout["task_struct.thread.sp"].offset
            paddr = kernel_memory.physical_address(machine, saved)
            machine.run(self._store.start, Trigger(StopReason.WRITE, paddr, physical=True))
            writer = lives.task_on(machine, machine.cpu)
            return (
                self.history(machine, machine.cpu, count)
                if writer and writer.address == task
                else []
            )

    def _memory_map(self, vmlinux: LoadedFile) -> MemoryMap:
        with closing(self._replay()) as machine:
            program.stand_in_kernel(machine, vmlinux.symbols, self._store.checkpoints)
            found = {name: vmlinux.symbols.find(name) for name in _FIXED_MAP}
            return MemoryMap(
                *(
                    kernel_memory.word(machine, symbol.address) if symbol else _FIXED_MAP[name]
                    for name, symbol in found.items()
                )
            )

    def allocations(self, vaddr: int, now: int, jobs: int | None) -> list[Allocation]:
        symbols = self._kernel.needed_symbols("finding allocations")
        if not (vmlinux := self._vmlinux):
            raise ArgumentError(
                f"finding allocations needs an x86-64 Linux, and {symbols.path} is none"
            )
        if not checked_address(vaddr) >> 63:
            raise ArgumentError(f"{vaddr:#x} is not an address of the kernel's")
        self._store.refresh()
        known = self._allocations
        # A live kernel may have been yet to choose its map.
        if not known or known[0] is not vmlinux or self._store.live:
            where = self._memory_map(vmlinux)
            if not known or known[:2] != (vmlinux, where):
                watches = Watches(vmlinux, self._infos, self._kernel.lives.layout, where.vmemmap)
                found = Allocations(self._store, self._kernel.files, watches, where)
                self._allocations = known = vmlinux, where, found
        return known[2].of(vaddr, now, jobs)
