"""Instructions, by capstone."""

from dataclasses import dataclass
from functools import cache

import capstone

LONGEST_INSTRUCTION = 15


@dataclass(frozen=True, slots=True)
class Instruction:
    """An instruction. `address` is linear, `code` is its bytes, and `text` is in Intel syntax."""

    address: int
    code: bytes
    text: str


@cache
def _disassembler(bits: int, att: bool) -> capstone.Cs:
    modes = {16: capstone.CS_MODE_16, 32: capstone.CS_MODE_32, 64: capstone.CS_MODE_64}
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, modes[bits])
    disassembler.syntax = capstone.CS_OPT_SYNTAX_ATT if att else capstone.CS_OPT_SYNTAX_INTEL
    return disassembler


def decode(
    code: bytes, address: int, segment: int, bits: int, count: int, att: bool = False
) -> list[Instruction]:
    """Jump targets are offsets in the code segment, whose base is `segment`.

    `att` asks for AT&T's syntax.
    """
    found: list[Instruction] = []
    at = 0
    while at < len(code) and len(found) < count:
        piece, offset = code[at : at + LONGEST_INSTRUCTION], (address + at - segment) % 2**64
        # To its end, since Python drops a KeyboardInterrupt while it finalizes a generator.
        decoded = list(_disassembler(bits, att).disasm_lite(piece, offset, 1))
        [(_, size, mnemonic, operands)] = decoded or [(0, 1, "(not an instruction)", "")]
        found.append(Instruction(address + at, piece[:size], f"{mnemonic} {operands}".strip()))
        at += size
    return found
