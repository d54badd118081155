"""The instructions in a machine's memory, decoded in the mode that its CPU is in."""

from ..errors import ArgumentError
from ..text.ranges import whole_number
from ..x86.disassembly import LONGEST_INSTRUCTION, Instruction, decode
from .reading import CpuReader

MOST_INSTRUCTIONS = 100_000


def disassemble(cpu: CpuReader, address: int | None, count: int) -> list[Instruction]:
    """With no address, start at the next instruction to run."""
    if not 0 <= whole_number(count, "a count") <= MOST_INSTRUCTIONS:
        raise ArgumentError(f"a listing has 0 to {MOST_INSTRUCTIONS} instructions, not {count}")
    regs = cpu.regs
    address = regs.pc if address is None else address
    code = cpu.peek(address, count * LONGEST_INSTRUCTION) or cpu.read(address, min(count, 1))
    return decode(code, address, regs.pc - regs.rip, regs.code_bits, count)
