"""Where a CPU stands and what it does next, as text."""

from ..events import EventKind
from ..machine import Cpu, Machine
from ..process import Thread
from ..text.notation import code_address


def activity(machine: Machine, cpu: Cpu) -> str:
    if not cpu.present:
        return "unplugged"
    if cpu.regs.halted:
        return "halted"
    return "running" if cpu.number == machine.cpu else "parked"


def next_step(cpu: Cpu | Machine) -> str:
    """The instruction that the CPU runs next, or what happens in its place."""
    for event in cpu.next_events():
        if event.kind in (EventKind.INTERRUPT, EventKind.NMI, EventKind.TRAP):
            return f"(delivery of interrupt {event.value:#x})"
    return cpu.disassemble()[0].text if cpu.peek(cpu.regs.pc, 1) else "(not mapped)"


def code_place(cpu: Cpu) -> str:
    regs = cpu.regs
    where = code_address(regs.pc, cpu.locate(regs.pc).name)
    if regs.pc != regs.rip or regs.code_bits == 16:
        where = f"{regs.cs:04x}:{regs.rip:04x} = {where}, {regs.code_bits}-bit"
    return f"{where}: {next_step(cpu)}"


def place(machine: Machine, cpu: Cpu | None = None) -> str:
    """Of the running CPU by default. It names the CPU if the machine has several."""
    cpu = cpu or machine.cpus[machine.cpu]
    if isinstance(cpu, Thread):
        return f"thread {cpu.tid}  {code_place(cpu)}"
    return f"CPU {cpu.number}  " * (len(machine.cpus) > 1) + code_place(cpu)
