"""Which code and which task Linux is running at a machine's time. It needs vmlinux and drgn."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..errors import ArgumentError, Error, SymbolWarning, TimeError
from ..symbols import kernel_memory
from ..symbols.table import Symbols
from ..text.notation import printable
from ..x86.entries import PteChange, Writer
from .per_cpu import PerCpuAreas
from .program import import_drgn
from .views import KernelReplay

if TYPE_CHECKING:
    import drgn

# The files of the helpers that store to an entry for somebody else, such as native_set_pte.
_ACCESSOR_FILES = re.compile(
    r"(?:^|/)(?:arch/x86/include/.*|include/asm-generic/.*|include/linux/atomic/.*"
    r"|include/linux/(?:pgtable|mmu_notifier)\.h|mm/pgtable-generic\.c|arch/x86/mm/pgtable\.c)$"
)


_LARGEST_STACK = 1 << 16
_Route = tuple[tuple[int, int], ...]


class Frame(NamedTuple):
    """`pc` is a return address in all but the innermost function. `file` is "" if unknown."""

    function: str
    pc: int
    sp: int
    file: str
    line: int
    is_inline: bool


class Task(NamedTuple):
    """`pid` is the process's, and `tid` the thread's."""

    pid: int
    tid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name}[{self.pid}]"


def beyond_accessors(stack: Iterable[Frame]) -> list[Frame]:
    """A stack without the page-table helpers on its top, so it starts with the code that chose."""
    frames = list(stack)
    while frames and _ACCESSOR_FILES.search(frames[0].file):
        del frames[0]
    return frames


class Callers:
    """Answers for wherever the machine stands. Its answers are empty for any other guest.

    >>> [frame.function for frame in Callers(machine).stack()][:3]
    ['native_set_pte', 'set_pte', 'set_pte_at']
    """

    def __init__(self, machine: KernelReplay) -> None:
        self._machine = machine
        # By RIP: the return addresses that led to a caller, each with its distance from RSP.
        self._callers: defaultdict[int, dict[_Route, str | None]] = defaultdict(dict)

    @cached_property
    def symbols(self) -> Symbols | None:
        """The machine's, if they are those of Linux on x86-64."""
        try:
            symbols = self._machine.symbols
        except ArgumentError:
            return None
        return symbols if symbols.linux_text and symbols.bits == 64 else None

    @cached_property
    def _program(self) -> "drgn.Program | None":
        if not self.symbols:
            return None
        try:
            return self._machine.program
        except Error as error:
            warnings.warn(f"callers and processes are not named: {error}", SymbolWarning, 2)
            return None

    @property
    def are_known(self) -> bool:
        return self._program is not None

    def stack(self) -> list[Frame]:
        """The kernel's frames, innermost first and with the inlined ones. Empty in user mode."""
        if not self.are_known or not self._machine.regs.pc >> 63:
            return []
        frames = []
        with suppress(import_drgn().FaultError):
            for frame in self._machine.stack_trace():
                if not frame.pc >> 63:
                    break
                file, line = "", 0
                with suppress(LookupError):
                    file, line, _column = frame.source()
                name = printable(frame.name)
                frames.append(Frame(name, frame.pc, frame.sp, file, line, frame.is_inline))
        return frames

    def caller(self) -> str | None:
        """The function for which a page-table helper runs, or None outside of such a helper.

        Unwinding takes milliseconds, so it is done once for each chain of return addresses.
        """
        if not self.are_known:
            return None
        regs = self._machine.regs
        known = self._callers[regs.pc]
        reach = max((distance + 8 for route in known for distance, _pc in route), default=0)
        top = self._machine.peek(regs.rsp, reach) if reach else b""
        for route, name in known.items():
            if all(top[at : at + 8] == pc.to_bytes(8, "little") for at, pc in route):
                return name
        stack = self.stack()
        beyond = beyond_accessors(stack)
        passed = stack[: len(stack) - len(beyond) + 1]
        route = tuple({f.sp - 8 - regs.rsp: f.pc for f in passed if f.sp != regs.rsp}.items())
        name = beyond[0].function if beyond and route else None
        if stack and all(0 <= distance < _LARGEST_STACK for distance, _pc in route):
            known[route] = name
        return name

    @cached_property
    def _task_layout(self) -> tuple[int, int, int, int]:
        """The offsets of the running task in the per-CPU data, and of its tgid, pid and comm."""
        program, offsetof = self._machine.program, import_drgn().offsetof
        current = program["runqueues"].curr.address_ or 0
        task = program.type("struct task_struct")
        return current, offsetof(task, "tgid"), offsetof(task, "pid"), offsetof(task, "comm")

    @cached_property
    def _areas(self) -> PerCpuAreas:
        return PerCpuAreas(self._machine.symbols)

    def task(self, cpu: int | None = None) -> Task | None:
        """The one on a CPU, by default on the running one. None before Linux schedules there."""
        if not self.are_known:
            return None
        offset = self._areas.offset_of(self._machine, self._machine.cpu if cpu is None else cpu)
        if offset is None:
            return None
        current, pid, tid, comm = self._task_layout
        task = kernel_memory.word(self._machine, (offset + current) % 2**64)
        first, size = min(pid, tid, comm), max(pid + 4, tid + 4, comm + 16)
        if not 2**63 <= task < 2**64 - size:
            return None
        raw = bytes(first) + kernel_memory.peek(self._machine, task + first, size - first)
        if len(raw) < size:
            return None
        name = raw[comm : comm + 16].partition(b"\0")[0].decode(errors="backslashreplace")
        ids = (int.from_bytes(raw[at : at + 4], "little") for at in (pid, tid))
        return Task(next(ids), next(ids), printable(name))

    def behind(self, change: PteChange) -> tuple[str | None, Task | None]:
        """The caller and the task that made a change. A device has neither."""
        if not self.are_known or change.by is Writer.DMA:
            return None, None
        with suppress(TimeError):  # a flight recorder may have dropped it by now
            self._machine.seek(change.time)
            return self.caller() if change.by is Writer.CPU else None, self.task()
        return None, None

    def words_for(self, change: PteChange) -> str:
        """What follows its place, such as ", called by do_swap_page, in cat[93]"."""
        caller, task = self.behind(change)
        return f", called by {caller}" * bool(caller) + f", in {task}" * bool(task)
