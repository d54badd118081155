"""Replays a recording with breakpoints where Linux makes, names and ends tasks and their roots."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from ..errors import AddressError, ArgumentError, Error, FileDamageError
from ..machine import Machine, StopReason, Trigger
from ..store import Store, process_events, signed, unsigned
from ..store.files import is_writable
from ..symbols import isolation
from ..symbols.table import Symbols
from ..text.progress import progress_bar
from .program import import_drgn, plain_program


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


class Sighting(NamedTuple):
    """A row of process_events."""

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


def _layout(machine: Machine, symbols: Symbols) -> _Layout:
    """drgn is asked once, since one program cannot serve several replays at a time."""
    drgn, program = import_drgn(), plain_program(machine, symbols)
    layout = {}
    for struct, members in _MEMBERS.items():
        for name in members.split():
            try:
                whole = program.type(f"struct {struct}")
                layout[name] = drgn.offsetof(whole, name), drgn.sizeof(whole.member(name).type)
            except LookupError as error:
                raise ArgumentError(
                    f"{symbols.path} lacks a type that is needed: {error}"
                ) from None
    return layout


def _raw(machine: Machine, layout: _Layout, address: int, member: str) -> bytes:
    offset, size = layout[member]
    found = isolation.peek(machine, address + offset, size)
    return found if len(found) == size else machine.read(address + offset, size)


def _number(machine: Machine, layout: _Layout, address: int, member: str) -> int:
    return int.from_bytes(_raw(machine, layout, address, member)[:8], "little")


def _sight(machine: Machine, kind: Kind, subject: int, layout: _Layout) -> Sighting:
    number = partial(_number, machine, layout)
    if kind in (Kind.ALLOC, Kind.FREE):
        return Sighting(machine.time, kind, mm=subject)
    mm = number(subject, "mm")
    root = mm and number(mm, "pgd")
    return Sighting(
        machine.time,
        Kind.EXEC if kind is Kind.RENAME and machine.regs.rsi & 1 else kind,
        subject,
        number(subject, "pid"),
        number(subject, "tgid"),
        number(number(subject, "real_parent"), "tgid"),
        mm,
        root and (isolation.physical_address(machine, root) or machine.physical_address(root)),
        _raw(machine, layout, subject, "comm").partition(b"\0")[0],
    )


def _living(machine: Machine, symbols: Symbols, layout: _Layout) -> list[Sighting]:
    """The tasks that are there when the recording starts, as if they were forked then."""

    def listed(owner: int, head: str, link: str) -> Iterator[int]:
        seen = {node := owner + layout[head][0]}
        while (node := _number(machine, layout, node - layout[link][0], link)) not in seen:
            seen.add(node)
            yield node - layout[link][0]

    found = []
    with suppress(AddressError):  # the kernel has not begun
        if not machine.walk(symbols.address_of("init_task")):
            return []
        for leader in listed(symbols.address_of("init_task"), "tasks", "tasks"):
            for task in listed(
                _number(machine, layout, leader, "signal"), "thread_head", "thread_node"
            ):
                if not _number(machine, layout, task, "exit_state"):
                    found.append(_sight(machine, Kind.FORK, task, layout))
    return found


def _replay(
    store: Store, symbols: Symbols, hooks: dict[int, Kind], replay: Callable[[], Machine]
) -> list[Sighting]:
    triggers = [Trigger(StopReason.BREAKPOINT, address) for address in hooks]
    idle: SimpleQueue[Machine] = SimpleQueue()

    def in_interval(span: range) -> list[Sighting]:
        machine, found = idle.get(), []
        try:
            machine.seek(span.start)
            while machine.time < span.stop:
                if machine.regs.rip in hooks:
                    found.append(_sight(machine, hooks[machine.regs.rip], machine.regs.rdi, layout))
                machine.run(span.stop, triggers)
        finally:
            idle.put(machine)
        return found

    jobs = len(os.sched_getaffinity(0))
    spans = [store.span_of(interval) for interval in store.intervals]
    sightings = []
    with ExitStack() as stack:
        machines = [stack.enter_context(replay()) for _ in range(jobs)]
        layout = _layout(machines[0], symbols)
        sightings += _living(machines[0], symbols, layout)
        for machine in machines:
            idle.put(machine)
        executor = ThreadPoolExecutor(jobs)
        stack.callback(executor.shutdown, cancel_futures=True)
        advance = stack.enter_context(progress_bar("Finding processes", len(spans)))
        for found in executor.map(in_interval, spans):
            sightings += found
            advance(1)
    return sightings


def _as_row(sighting: Sighting) -> tuple[Any, ...]:
    time, kind, *numbers, name = sighting
    return time, str(kind), *map(signed, numbers), name


def _from_row(row: tuple[Any, ...]) -> Sighting:
    time, kind, task, tid, pid, parent, mm, root, name = row
    return Sighting(time, Kind(kind), unsigned(task), tid, pid, parent, unsigned(mm), root, name)


def sightings(store: Store, symbols: Symbols, replay: Callable[[], Machine]) -> list[Sighting]:
    """From the file, if an earlier call could leave them there."""
    hooks = {symbols.address_of(name): kind for name, kind in _FUNCTIONS.items()}
    key = " ".join([str(store.end), *map(hex, hooks)])
    may_keep = not store.live and is_writable(store.path)
    try:
        if (rows := process_events.kept(store, key)) is not None:
            return list(map(_from_row, rows))
    except FileDamageError:
        may_keep = False  # the pages of a damaged table may be another's
    found = _replay(store, symbols, hooks, replay)
    if may_keep:
        with suppress(Error):
            process_events.keep(store, key, list(map(_as_row, found)))
    return found
