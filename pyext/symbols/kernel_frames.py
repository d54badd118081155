"""The call frame information that a vmlinux lacks, at the addresses in that file."""

from collections.abc import Iterator
from functools import cached_property

from ..x86.disassembly import Instruction, decode
from .call_frames import Cfa, FrameTable, Function, How, Row, Rule
from .elf_files import section_of
from .frame_writing import DEREFERENCE, RIP, RSP, register_plus
from .orc import OUTERMOST, Orc, OrcTable, is_entry_frame
from .table import Symbol, Symbols
from .thunks import thunk_frames

SYSTEM_CALL_ENTRY = "entry_SYSCALL_64"
_RCX = 2


class KernelFrames:
    """Of a kernel without ORC tables, it has only the thunks'."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.own_section = section_of(symbols.debug_path, ".debug_frame")[1]
        self.own = FrameTable(self.own_section)

    @cached_property
    def _orc(self) -> Orc:
        address, places = section_of(self._symbols.path, ".orc_unwind_ip")
        return Orc(OrcTable(address, places, section_of(self._symbols.path, ".orc_unwind")[1]))

    @cached_property
    def _text(self) -> tuple[int, bytes]:
        return section_of(self._symbols.path, ".text")

    def instructions(self, extent: range) -> list[Instruction]:
        start, text = self._text
        code = text[extent.start - start : extent.stop - start] if extent.start >= start else b""
        return decode(code, extent.start, 0, 64, len(code)) if code else []

    def _with_system_call(self, function: Function) -> Function:
        """ORC knows no caller until all registers are saved. But RCX has it all the while.

        The user's RSP is lost from sight when the code leaves that stack, until its second push.
        """
        saved = [row for row in function.rows if is_entry_frame(row)]
        start, caller = function.extent.start, {RIP: Rule(How.IN_REGISTER, _RCX)}
        rows, pushes = [Row(start, Cfa(RSP, 0), caller)], 0
        for instruction in self.instructions(range(start, saved[0].address if saved else start)):
            end = instruction.address + len(instruction.code)
            pushes += instruction.text.startswith("push ")
            if pushes >= 2:
                slot = register_plus(RSP, 8 * (pushes - 2))
                rows.append(Row(end, Cfa(expression=slot + DEREFERENCE), caller))
            elif instruction.text.startswith("mov rsp,"):
                rows.append(OUTERMOST._replace(address=end))
        rest = [row for row in function.rows if saved and row.address >= saved[0].address]
        return function._replace(rows=[*rows[:-1], *rest]) if rest else function

    def missing(self) -> Iterator[Function]:
        """Those of the assembly code."""
        offset, entry = self._symbols.offset, self._symbols.find(SYSTEM_CALL_ENTRY)
        linked = [Symbol(address - offset, size, name) for address, size, name in self._symbols]
        thunks = [one for one in thunk_frames(linked, self.instructions) if one.rows]
        yield from thunks
        starts = {thunk.extent.start for thunk in thunks}
        for function in self._orc.undescribed(linked, self._symbols.linked_code, self.own):
            if function.extent.start in starts:
                continue
            is_entry = entry and function.extent.start == entry.address - offset
            yield self._with_system_call(function) if is_entry else function

    def corrected(self, rising: bool = False) -> Iterator[Function]:
        """Those that replace the compiler's."""
        return self._orc.corrected(self.own, rising)
