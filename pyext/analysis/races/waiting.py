"""Knows a waiting loop by its code, for one that found its flag set and so never turned."""

import re

from ...symbols.views import CpuState
from ...x86.disassembly import LONGEST_INSTRUCTION, decode

# Enough for a test, a branch and the call of a function that runs PAUSE.
_MOST_INSTRUCTIONS = 8
_DIRECT = re.compile(r"(j\w+|call) (0x[0-9a-f]+|\d)")
_HARMLESS = re.compile(r"(cmp|test|bt|nop|push|endbr\d+)\b|(mov\w*|and|or|xor|set\w+) \w+(,|$)")


def is_waiting_loop(cpu: CpuState) -> bool:
    """Whether the next instruction leads through a branch to PAUSE, and does nothing else."""
    regs = cpu.regs
    segment = regs.pc - regs.rip

    def leads_to_pause(address: int, left: int, has_branched: bool) -> bool:
        code = cpu.peek(address, LONGEST_INSTRUCTION) if left else b""
        for instruction in decode(code, address, segment, regs.code_bits, 1):
            following = address + len(instruction.code)
            if instruction.text == "pause":
                return has_branched
            if jump := _DIRECT.fullmatch(instruction.text):
                branches = jump[1] not in ("jmp", "call")
                targets = [(segment + int(jump[2], 0)) % 2**64, *[following] * branches]
                return any(leads_to_pause(at, left - 1, has_branched or branches) for at in targets)
            if _HARMLESS.match(instruction.text):
                return leads_to_pause(following, left - 1, has_branched)
        return False

    return leads_to_pause(regs.pc, _MOST_INSTRUCTIONS, False)
