"""The callers of a kernel that drgn cannot unwind, from the call-frame tables of its ELF file."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from .table import Symbols
from .views import CpuState

# The registers in the order of DWARF's numbers.
_REGISTERS = {
    32: "rax rcx rdx rbx rsp rbp rsi rdi".split(),
    64: "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15".split(),
}
_MOST_FRAMES = 64


def _start(function: FDE) -> int:
    return int(function["initial_location"])


class Unwinder:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols

    @cached_property
    def _functions(self) -> list[FDE]:
        entries: list[object] = []
        # When the debug information is split off, .eh_frame stays in the stripped file.
        for path in dict.fromkeys([self._symbols.debug_path, self._symbols.path]):
            with suppress(ELFError, DWARFError), path.open("rb") as file:
                dwarf = ELFFile(file).get_dwarf_info(follow_links=False)
                entries += dwarf.CFI_entries() if dwarf.has_CFI() else []
                entries += dwarf.EH_CFI_entries() if dwarf.has_EH_CFI() else []
        return sorted((entry for entry in entries if isinstance(entry, FDE)), key=_start)

    def _rules(self, pc: int) -> tuple[dict[Any, Any], int] | None:
        """How to find the caller's registers, and the number of the one to return to."""
        at = bisect_right(self._functions, pc, key=_start) - 1
        if at < 0 or pc - _start(function := self._functions[at]) >= function["address_range"]:
            return None
        *_earlier, row = (row for row in function.get_decoded().table if row["pc"] <= pc)
        return row, function.cie["return_address_register"]

    def return_addresses(self, cpu: CpuState) -> Iterator[int]:
        """Innermost first. It ends at the first function that the tables do not describe."""
        names, size = _REGISTERS[self._symbols.bits], self._symbols.bits // 8
        values = {number: getattr(cpu.regs, name) for number, name in enumerate(names)}
        pc = cpu.regs.rip
        for _ in range(_MOST_FRAMES):
            if not (rules := self._rules(pc - self._symbols.offset)):
                return
            row, return_register = rules
            if row["cfa"].expr or row["cfa"].reg not in values:
                return
            frame = values[row["cfa"].reg] + row["cfa"].offset
            values.pop(return_register, None)
            for number, rule in row.items():
                if isinstance(number, int) and rule.type == "OFFSET":
                    saved = cpu.peek((frame + rule.arg) % 2**64, size)
                    values[number] = int.from_bytes(saved, "little")
            values[names.index("rsp")] = frame
            # The tables seldom mark the outermost frame, above which lies anything.
            if not self._symbols.is_code(values.get(return_register, 0) - 1):
                return
            yield values[return_register]
            pc = values[return_register] - 1
