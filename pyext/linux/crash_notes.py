"""Gives drgn each CPU's registers, so that it can unwind a task that is running.

drgn takes them from the per-CPU variable crash_notes if the vmcoreinfo says that the kernel has
crashed. So the program gets a crash_notes of its own, at addresses that no CPU can map.
"""

from typing import TYPE_CHECKING

from ..symbols.table import Symbols
from ..symbols.views import MachineState
from ..x86.elf_notes import thread_note
from .per_cpu import PerCpuAreas

if TYPE_CHECKING:
    import drgn

# It is no number, or drgn's helpers would take it for the time of day.
CRASH_LINE = b"CRASHTIME=none\n"
# drgn adds a CPU's offset to this. Those lie in the top 2^56 bytes, so the sum is not canonical.
_POINTER = 1 << 63
_OFFSETS = 1 << 56
_NOTE_SIZE = len(thread_note(None))


def add_to(program: "drgn.Program", machine: MachineState, symbols: Symbols) -> None:
    from drgn import FaultError, Object

    def find(_program: "drgn.Program", name: str, *_rest: object) -> "drgn.Object | None":
        if name != "crash_notes":
            return None
        return Object(program, f"unsigned char (*)[{_NOTE_SIZE}]", _POINTER)

    def read(address: int, size: int, _offset: int, _physical: bool) -> bytes:
        cpu = PerCpuAreas(symbols).cpu_with(machine, address + _POINTER)
        if cpu is None or size > _NOTE_SIZE:
            raise FaultError(f"no RAM there at time {machine.time}", address)
        return thread_note(machine.cpus[cpu].regs)[:size]

    program.register_object_finder("backwalk_crash_notes", find, enable_index=0)
    program.add_memory_segment(_POINTER - _OFFSETS, _OFFSETS, read)
