"""Replays a recording with breakpoints where Linux makes, names and ends tasks and their roots."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from ..engine.client import Engine
from ..engine.messages import TriggerSpec
from ..engine.pool import EnginePool
from ..engine.protocol import StopReason
from ..errors import AddressError, Error, FileDamageError
from ..navigation.cursor import Cursor
from ..store import Store, process_events, signed, unsigned
from ..store.sqlite.files import is_writable
from ..symbols import isolation, kernel_memory
from ..symbols.views import CpuState, MachineState, Replay
from ..text.progress import progress_bar
from .layout.structs import Layout


class Kind(StrEnum):
    FORK = "fork"
    EXEC = "exec"
    RENAME = "rename"
    EXIT = "exit"
    ALLOC = "alloc"
    FREE = "free"


# Each is called from another source file, so none is inlined. The first argument is the task or
# the mm. Every x86 kernel has perf, which hears of each new name, and whether an exec gave it.
_FUNCTIONS = {
    "wake_up_new_task": Kind.FORK,
    "perf_event_comm": Kind.RENAME,
    "exit_thread": Kind.EXIT,
    "pgd_alloc": Kind.ALLOC,
    "pgd_free": Kind.FREE,
}
_MEMBERS = {
    "task_struct": "pid tgid real_parent mm comm tasks signal thread_node exit_state",
    "signal_struct": "thread_head",
    "mm_struct": "pgd",
}


class TaskEvent(NamedTuple):
    """Something that Linux did to a task or to an mm. It is a row of the table process_events."""

    time: int
    kind: Kind
    task: int = 0
    tid: int = 0
    pid: int = 0
    parent: int = 0
    mm: int = 0
    root: int = 0
    name: bytes = b""


# By member: its offset and its size.
_Layout = dict[str, tuple[int, int]]


def _members(layout: Layout) -> _Layout:
    """They are looked up once, since one drgn program cannot serve several replays at a time."""
    return {
        name: layout[f"{struct}.{name}"]
        for struct, members in _MEMBERS.items()
        for name in members.split()
    }


def _raw(cpu: CpuState, layout: _Layout, address: int, member: str) -> bytes:
    offset, size = layout[member]
    found = isolation.peek(cpu, address + offset, size)
    return found if len(found) == size else cpu.read(address + offset, size)


def _number(cpu: CpuState, layout: _Layout, address: int, member: str) -> int:
    return int.from_bytes(_raw(cpu, layout, address, member)[:8], "little")


def _read_event(cpu: CpuState, time: int, kind: Kind, subject: int, layout: _Layout) -> TaskEvent:
    number = partial(_number, cpu, layout)
    if kind in (Kind.ALLOC, Kind.FREE):
        return TaskEvent(time, kind, mm=subject)
    mm = number(subject, "mm")
    root = mm and number(mm, "pgd")
    return TaskEvent(
        time,
        Kind.EXEC if kind is Kind.RENAME and cpu.regs.rsi & 1 else kind,
        subject,
        number(subject, "pid"),
        number(subject, "tgid"),
        number(number(subject, "real_parent"), "tgid"),
        mm,
        root and isolation.physical_address(cpu, root),
        _raw(cpu, layout, subject, "comm").partition(b"\0")[0],
    )


def _living(machine: MachineState, init_task: int, layout: _Layout) -> list[TaskEvent]:
    """The tasks that are there when the recording starts, as if they were forked then."""

    def listed(cpu: CpuState, owner: int, head: str, link: str) -> Iterator[int]:
        seen = {node := owner + layout[head][0]}
        while (node := _number(cpu, layout, node - layout[link][0], link)) not in seen:
            seen.add(node)
            yield node - layout[link][0]

    def tasks(cpu: CpuState) -> Iterator[TaskEvent]:
        for leader in listed(cpu, init_task, "tasks", "tasks"):
            signal = _number(cpu, layout, leader, "signal")
            for task in listed(cpu, signal, "thread_head", "thread_node"):
                if not _number(cpu, layout, task, "exit_state"):
                    yield _read_event(cpu, machine.time, Kind.FORK, task, layout)

    for cpu in kernel_memory.cpus_reaching(machine, init_task):
        with suppress(AddressError):  # the kernel has not begun on this one
            return list(tasks(cpu))
    return []


def _in_interval(
    engine: Engine, store: Store, span: range, hooks: dict[int, Kind], layout: _Layout
) -> list[TaskEvent]:
    triggers = engine.triggers(
        TriggerSpec(StopReason.BREAKPOINT, address, 1, False, None, span) for address in hooks
    )
    found = []
    with closing(Cursor(store, engine)) as cursor:
        # A CPU can stand at a hook while the next step is a switch or an interrupt.
        engine.begin_search(span.start, span.stop, True, [], triggers)
        hit = engine.finish_search(None)
        while hit.reason is StopReason.BREAKPOINT:
            cursor.seek(hit.time)
            found.append(_read_event(cursor, hit.time, hooks[hit.address], cursor.regs.rdi, layout))
            hit = engine.run(hit.time, span.stop, triggers)
    return found


def _replay(
    store: Store, kernel: Layout, hooks: dict[int, Kind], replay: Callable[[], Replay]
) -> list[TaskEvent]:
    spans = [store.span_of(interval) for interval in store.intervals]
    with closing(replay()) as at_start:
        at_start.seek(spans[0].start if spans else store.start)
        layout = _members(kernel)
        events = _living(at_start, kernel.address("init_task"), layout)
    with EnginePool(store.path) as pool, progress_bar("Finding processes", len(spans)) as advance:
        for job in [pool.submit(_in_interval, store, span, hooks, layout) for span in spans]:
            events += job.result()
            advance(1)
    return events


def _as_row(event: TaskEvent) -> tuple[Any, ...]:
    time, kind, *numbers, name = event
    return time, str(kind), *map(signed, numbers), name


def _from_row(row: tuple[Any, ...]) -> TaskEvent:
    time, kind, task, tid, pid, parent, mm, root, name = row
    return TaskEvent(time, Kind(kind), unsigned(task), tid, pid, parent, unsigned(mm), root, name)


def task_events(store: Store, kernel: Layout, replay: Callable[[], Replay]) -> list[TaskEvent]:
    """Read them from the file if an earlier call kept them there, or else find them by replay."""
    hooks = {kernel.address(name): kind for name, kind in _FUNCTIONS.items()}
    key = " ".join([str(store.end), *map(hex, hooks)])
    may_keep = not store.live and is_writable(store.path)
    try:
        if (rows := process_events.kept(store, key)) is not None:
            return list(map(_from_row, rows))
    except FileDamageError:
        may_keep = False  # the pages of a damaged table may be another's
    found = _replay(store, kernel, hooks, replay)
    if may_keep:
        with suppress(Error):
            process_events.keep(store, key, list(map(_as_row, found)))
    return found
