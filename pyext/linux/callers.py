"""Which code and which task Linux is running at a machine's time. It needs vmlinux and drgn."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..errors import ArgumentError, Error, SymbolWarning
from ..machine import Machine
from ..notation import printable
from .program import import_drgn

if TYPE_CHECKING:
    import drgn

# The files of the helpers that store to an entry for somebody else, such as native_set_pte.
_ACCESSOR_FILES = re.compile(
    r"(?:^|/)(?:arch/x86/include/.*|include/asm-generic/.*|include/linux/atomic/.*"
    r"|include/linux/(?:pgtable|mmu_notifier)\.h|mm/pgtable-generic\.c|arch/x86/mm/pgtable\.c)$"
)


class Frame(NamedTuple):
    """`pc` is a return address in all but the innermost function. `file` is "" if unknown."""

    function: str
    pc: int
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

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    @cached_property
    def _program(self) -> "drgn.Program | None":
        try:
            symbols = self._machine.symbols
        except ArgumentError:
            return None
        if not (symbols.linux_text and symbols.bits == 64):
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
                frames.append(Frame(printable(frame.name), frame.pc, file, line, frame.is_inline))
        return frames

    def task(self) -> Task | None:
        """The one that is on the CPU, or None before Linux has a scheduler."""
        if self._program is None:
            return None
        from drgn.helpers.linux.sched import cpu_curr

        with suppress(import_drgn().FaultError):
            if (task := cpu_curr(self._program, 0).read_()).value_() >> 63:
                name = printable(task.comm.string_().decode(errors="backslashreplace"))
                return Task(task.tgid.value_(), task.pid.value_(), name)
        return None
