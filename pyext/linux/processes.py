"""The processes of a Linux guest: their names, their lives, and whose root was whose when."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import ArgumentError
from ..symbols import kernel_memory
from ..symbols.views import MachineState, NamedSymbols
from ..x86.entries import PAGE_SIZE
from .task_events import Kind, TaskEvent


@dataclass(frozen=True, slots=True)
class AddressSpace:
    """One address space of a Linux process. A process gets a new one at each exec.

    `name` is the last name that the process had in this space. `roots` has the physical address of
    the top page table. Under page-table isolation it has two: the kernel's and then the user's.

    The space lasts from the allocation of that table at `start` to its release at `end`, so it
    includes the setup by fork or exec, and the teardown. `end` is None if it is never released.
    """

    name: str
    roots: tuple[int, ...]
    start: int
    end: int | None


@dataclass(frozen=True, slots=True)
class Process:
    """A Linux process, from `Recording.processes`.

    `start` is the time of its first wake-up. `end` is the time at which its last thread exits, or
    None if it outlives the recording. `name` is its last name, and `parent` is the pid of its first
    parent. `roots` gathers the roots of all of its `spaces`. A kernel thread has neither.
    """

    pid: int
    parent: int
    name: str
    start: int
    end: int | None
    roots: tuple[int, ...]
    spaces: tuple[AddressSpace, ...]


@dataclass
class _OpenSpace:
    """An AddressSpace in the making."""

    name: bytes
    root: int
    start: int
    end: int | None = None


@dataclass(eq=False)
class _Mm:
    allocated: int
    users: list["_OpenProcess"] = field(default_factory=list)
    last_left: _OpenSpace | None = None


@dataclass(eq=False)
class _OpenProcess:
    """A Process in the making."""

    fork: TaskEvent
    name: bytes
    end: int | None = None
    tasks: set[int] = field(default_factory=set)
    spaces: list[_OpenSpace] = field(default_factory=list)
    mm: _Mm | None = None

    def enter(self, mm: _Mm, at: TaskEvent, freed: dict[int, int]) -> None:
        """`freed` has the time at which each root was last released."""
        self.leave(at.time)
        # After vfork it is a guest in its parent's space, whose past is not its own.
        # And another CPU can release the root after this one has begun to allocate it.
        start = at.time if mm.users else max(mm.allocated, freed.get(at.root, 0))
        self.spaces.append(_OpenSpace(at.name, at.root, start))
        self.mm = mm
        mm.users.append(self)

    def leave(self, time: int) -> None:
        if self.mm:
            self.mm.users.remove(self)
            self.mm.last_left = self.spaces[-1]
            self.spaces[-1].end = time
        self.mm = None

    def rename(self, name: bytes) -> None:
        self.name = name
        if self.mm:
            self.spaces[-1].name = name


def _lives(events: Iterable[TaskEvent]) -> list[_OpenProcess]:
    lives: list[_OpenProcess] = []
    living: dict[int, _OpenProcess] = {}
    mms: dict[int, _Mm] = {}
    freed: dict[int, int] = {}
    for event in events:
        life = living.get(event.pid)
        if event.kind is Kind.ALLOC:
            mms[event.mm] = _Mm(event.time)
        elif event.kind is Kind.FREE:
            mm = mms.pop(event.mm, None)
            # A task gives up its space before its exit or exec is announced, and may sleep between.
            while mm and mm.users:
                mm.users[-1].leave(event.time)
            if mm and mm.last_left:
                mm.last_left.end = freed[mm.last_left.root] = event.time
        elif event.kind is Kind.FORK:
            if not life:
                lives.append(life := _OpenProcess(event, event.name))
                living[event.pid] = life
                if event.mm:
                    life.enter(mms.setdefault(event.mm, _Mm(event.time)), event, freed)
            life.tasks.add(event.task)
        elif life and event.task in life.tasks:
            if event.kind is Kind.EXEC and mms.get(event.mm) is not life.mm:
                life.enter(mms.setdefault(event.mm, _Mm(event.time)), event, freed)
            if event.kind is Kind.EXIT:
                life.tasks.remove(event.task)
            elif event.tid == event.pid:
                life.rename(event.name)
            if not life.tasks:
                life.leave(event.time)
                life.end = event.time
                del living[event.pid]
    return lives


def is_isolated(machine: MachineState, symbols: NamedSymbols) -> bool:
    """Whether the kernel has filled the user's copy of its own first root."""
    with suppress(ArgumentError):  # built without isolation, so what follows the root is no copy
        symbols.address_of("pti_init")
        return any(
            kernel_memory.peek(machine, symbols.address_of("init_top_pgt") + PAGE_SIZE, PAGE_SIZE)
        )
    return False


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def processes_in(events: Iterable[TaskEvent], isolated: bool) -> list[Process]:
    processes = []
    for life in _lives(events):
        spaces = tuple(
            AddressSpace(
                _text(t.name), (t.root, t.root + PAGE_SIZE)[: 1 + isolated], t.start, t.end
            )
            for t in life.spaces
        )
        roots = tuple(dict.fromkeys(root for space in spaces for root in space.roots))
        fork, name = life.fork, _text(life.name)
        processes.append(Process(fork.pid, fork.parent, name, fork.time, life.end, roots, spaces))
    return processes


def _named(processes: Sequence[Process], name: str) -> list[Process]:
    # The kernel keeps 15 bytes of a name.
    found = [
        process
        for process in processes
        if process.name == _text(name.encode(errors="surrogateescape")[:15])
    ]
    if len(found) > 1:
        pids = ", ".join(str(process.pid) for process in found[:20])
        more = " and more" if len(found) > 20 else ""
        raise ArgumentError(f"{len(found)} processes are named {name!r}; give a pid: {pids}{more}")
    return found


def chosen(processes: Sequence[Process], pid: int | str) -> tuple[list[Process], str]:
    """A pid that the guest used twice stands for both processes."""
    if isinstance(pid, str) and re.fullmatch(r"\s*[0-9]{1,19}\s*", pid):
        pid = int(pid)
    if isinstance(pid, str):
        # `ps` puts a kernel thread's name in brackets.
        found = _named(processes, pid) or _named(processes, re.sub(r"^\[(.*)\]$", r"\1", pid))
        what = f"the name {pid!r}"
    else:
        found, what = [process for process in processes if process.pid == pid], f"the pid {pid}"
    if not found:
        raise ArgumentError(f"no process in the recording has {what}; `backwalk ps` lists them")
    return found, what


def life_of(processes: Sequence[Process], pid: int | str) -> str:
    spans = (
        f"from time {process.start} until {'the end' if process.end is None else process.end}"
        for process in chosen(processes, pid)[0]
    )
    return f"it lives {' and '.join(spans)}"


def spaces_of(processes: Sequence[Process], pid: int | str) -> list[AddressSpace]:
    found, what = chosen(processes, pid)
    spaces = [space for process in found for space in process.spaces]
    if not spaces:
        raise ArgumentError(f"{what} is that of a kernel thread, which has no pages of its own")
    return spaces
