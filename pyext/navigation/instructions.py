"""The instructions in a machine's memory, decoded in the mode that its CPU is in."""

from ..errors import ArgumentError
from ..text.ranges import whole_number
from ..x86.disassembly import LONGEST_INSTRUCTION, Instruction, decode
from .cursor import Cursor

MOST_INSTRUCTIONS = 100_000


def disassemble(cursor: Cursor, address: int | None, count: int) -> list[Instruction]:
    """With no address, start at the next instruction to run."""
    if not 0 <= whole_number(count, "a count") <= MOST_INSTRUCTIONS:
        raise ArgumentError(f"a listing has 0 to {MOST_INSTRUCTIONS} instructions, not {count}")
    regs = cursor.regs
    address = regs.pc if address is None else address
    code = cursor.peek(address, count * LONGEST_INSTRUCTION) or cursor.read(address, min(count, 1))
    return decode(code, address, regs.pc - regs.rip, regs.code_bits, count)
