"""The stack of 16-bit and 32-bit code, and the steps that use it."""

import re
from enum import Enum, auto

from ...engine.protocol import StopReason
from ...listings.places import next_step
from ...machine import Cpu
from ...registers import Registers
from ...triggers import Trigger
from ...x86.control import CR0_PG, EFER_LMA

_BIG = 1 << 22
_KINDS = r"(?P<CALL>l?call|int[13o]?|delivery)|(?P<RETURN>retf?|iretd?)"
# The end of a near or far call, direct or not, or of an INT. It is meant to allow too much.
AFTER_CALL = re.compile(
    rb"(?:\xe8(?:..){1,2}|\x9a(?:..){2,3}|\xff[\x10-\x1f\x50-\x5f\x90-\x9f\xd0-\xd7].{0,5}|\xcd.)\Z",
    re.DOTALL,
)
LONGEST_CALL = 9


class Transfer(Enum):
    """A call is near or far, an INT, or the delivery of an interrupt."""

    CALL = auto()
    RETURN = auto()
    NONE = auto()


def is_segmented(regs: Registers, debugger_bits: int) -> bool:
    """Whether a debugger for flat code of that width would misread the code or its stack."""
    if regs.efer & EFER_LMA:
        return False
    return regs.code_bits < debugger_bits or bool(regs.cs_base or regs.ss_base)


def may_switch_modes(regs: Registers, debugger_bits: int) -> bool:
    """Whether its calls may come from such code, or lead to it."""
    return is_segmented(regs, debugger_bits) or not regs.cr0 & CR0_PG


def top_of(regs: Registers) -> int:
    """The linear address that SS:SP points to."""
    return (regs.ss_base + regs.rsp % 2 ** (32 if regs.ss_flags & _BIG else 16)) % 2**32


def next_transfer(cpu: Cpu) -> Transfer:
    found = re.search(rf"\b(?:{_KINDS})\b", next_step(cpu))
    return Transfer[found.lastgroup] if found and found.lastgroup else Transfer.NONE


def watch_on(slot: int, cpu: Cpu) -> Trigger:
    return Trigger(StopReason.ACCESS, slot, 2, cpu=cpu.number)
