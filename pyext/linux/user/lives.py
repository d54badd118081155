"""All processes of a recording, for which it needs vmlinux or a kernel that describes itself."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import ArgumentError, Error
from ...store import Store
from ...symbols.table import Symbols
from ...symbols.views import MachineState
from ...x86.entries import PAGE_SIZE
from ..layout import structs
from ..layout.reader import StructReader
from ..layout.structs import Layout
from ..processes import Process, chosen, is_isolated, processes_in
from ..program import stand_in_kernel
from ..task_events import TaskEvent, task_events
from ..views import Movable
from .headers import Header, header_in, header_of
from .life import ProcessLife
from .lifeline import Image, Lifeline
from .page_cache import CachedFile
from .programs import HostFiles, UserFile
from .tasks import Task, Tasks


class _Census(NamedTuple):
    """`end` is the one that the recording had then."""

    end: int
    events: list[TaskEvent]
    processes: list[Process]
    lives: dict[Process, ProcessLife]


class Lives:
    """`symbols` gives those of vmlinux, or None without it. It raises for another kernel."""

    def __init__(
        self,
        store: Store,
        symbols: Callable[[], Symbols | None],
        replay: Callable[[], Movable],
        host_files: HostFiles,
    ) -> None:
        self.host_files = host_files
        self._store = store
        self._symbols = symbols
        self._replay = replay
        self._layout: tuple[Symbols | None, Layout] | None = None
        self._census: _Census | None = None

    @property
    def layout(self) -> Layout:
        symbols = self._symbols()
        if not self._layout or self._layout[0] is not symbols:
            found = structs.of_file(symbols, self._replay) if symbols else self._guests_layout()
            self._layout = symbols, found
        return self._layout[1]

    def _guests_layout(self) -> Layout:
        with closing(self._replay()) as machine:
            if found := structs.of_guest(machine, self._store.checkpoints):
                return found
        raise ArgumentError(
            "finding processes needs the kernel's symbols, since the guest runs no x86-64 Linux "
            "that has kallsyms and BTF: give its vmlinux with debug information (Debian has it in "
            'linux-image-*-dbg), as --symbols FILE or as backwalk.open(path, symbols="vmlinux")'
        )

    def tasks_in(self, machine: MachineState) -> Tasks:
        return Tasks(StructReader(machine, self.layout))

    def task_on(self, machine: MachineState, cpu: int) -> Task | None:
        return self.tasks_in(machine).on(cpu)

    def files_on(self, machine: MachineState, cpu: int) -> list[UserFile]:
        """Of the process that a CPU runs now. This needs no replay, and never fails."""
        with suppress(Error):
            if self._layout or self._symbols() or self.host_files.program:
                tasks = self.tasks_in(machine)
                if (task := tasks.on(cpu)) and task.mm:
                    return self.host_files.now_in(tasks.reader, task.mm)
        return []

    @cached_property
    def _is_isolated(self) -> bool:
        with closing(self._replay()) as machine:
            stand_in_kernel(machine, self.layout.symbols, self._store.checkpoints)
            return is_isolated(machine, self.layout.symbols)

    @property
    def _counted(self) -> _Census:
        if not self._census or self._census.end != self._store.end:
            isolated, end = self._is_isolated, self._store.end
            events = task_events(self._store, self.layout, self._replay)
            self._census = _Census(end, events, processes_in(events, isolated), {})
        return self._census

    @property
    def processes(self) -> list[Process]:
        return self._counted.processes

    @cached_property
    def _scout(self) -> tuple[Movable, Tasks]:
        machine = self._replay()
        return machine, self.tasks_in(machine)

    def _life(self, process: Process, census: _Census) -> ProcessLife:
        if process not in census.lives:
            lifeline = Lifeline(process, census.events, census.end)
            life = ProcessLife(lifeline, lambda: self._scout, self.host_files, self._store.start)
            census.lives[process] = life
        return census.lives[process]

    def of(self, pid: int | str, time: int = 0) -> ProcessLife:
        """If the guest used a pid twice, it is the first process that has not ended by `time`."""
        census = self._counted
        found, what = chosen(census.processes, pid)
        life = self._life(next((p for p in found if (p.end or time) >= time), found[-1]), census)
        if not life.lifeline.images:
            raise ArgumentError(f"{what} is that of a kernel thread, which runs no program")
        return life

    def _runs(self, image: Image, wanted: Header) -> bool:
        machine, tasks = self._scout
        machine.seek(image.start)
        file = tasks.reader.number(image.mm, "mm_struct.exe_file")
        header = file and header_in(CachedFile(tasks.reader, file).read(PAGE_SIZE) or b"")
        return bool(header and header.is_same_build(wanted))

    def image_with(self, life: ProcessLife, program: Path) -> Image | None:
        """The last one in which a process runs the program that is in a file of the host."""
        wanted = header_of(program)
        images = reversed(life.lifeline.images) if wanted else ()
        return next((image for image in images if wanted and self._runs(image, wanted)), None)

    def _starting(self, program: Path, processes: Iterable[Process]) -> list[ProcessLife]:
        """A forked child only goes on with the program."""
        census = self._counted
        lives = (self._life(process, census) for process in processes)
        return [
            life
            for life in lives
            if any(one.is_exec or one.start == self._store.start for one in life.lifeline.images)
            and (image := self.image_with(life, program))
            and (image.is_exec or image.start == self._store.start)
        ]

    def running(self, program: Path) -> list[ProcessLife]:
        """The processes that start a program. It looks at other names only if none has its name."""
        users = [process for process in self.processes if process.spaces]
        named = [p for p in users if p.name == program.name[:15]]
        if found := self._starting(program, named) or self._starting(program, users):
            return found
        hint = f"; process {named[0].pid} runs another build of it" if named else ""
        raise ArgumentError(f"no process in the recording runs {program}{hint}")
