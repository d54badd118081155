"""Where a machine stands and what it does next, as text."""

from ..events import EventKind
from ..machine import Machine
from ..text.notation import code_address


def next_step(machine: Machine) -> str:
    """The instruction that the machine runs next, or what happens in its place."""
    for event in machine.next_events():
        if event.kind in (EventKind.INTERRUPT, EventKind.NMI, EventKind.TRAP):
            return f"(delivery of interrupt {event.value:#x})"
    return machine.disassemble()[0].text if machine.peek(machine.regs.pc, 1) else "(not mapped)"


def place(machine: Machine) -> str:
    regs = machine.regs
    where = code_address(regs.pc, machine.name_at(regs.pc))
    if regs.pc != regs.rip or regs.code_bits == 16:
        where = f"{regs.cs:04x}:{regs.rip:04x} = {where}, {regs.code_bits}-bit"
    return f"{where}: {next_step(machine)}"
