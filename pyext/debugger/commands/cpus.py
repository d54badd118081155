"""The commands that list the CPUs and select one."""

from ...errors import ArgumentError
from ...listings import places
from ...text.notation import parse_count
from ...text.tables import table
from .table import Session, command


def _plugged_cpu(session: Session, text: str) -> int:
    number, present = parse_count(text), session.present_cpus
    if number not in present:
        listed = ", ".join(map(str, present))
        raise ArgumentError(f"there is no CPU {number} now; the machine has CPU {listed}")
    return number


@command("cpus")
def _cpus(session: Session) -> str:
    """List the CPUs and their next instructions. A star marks the selected one."""
    machine = session.machine
    rows = [
        (
            f"{'*' if cpu.number == session.cpu.number else ' '} {cpu.number}",
            places.activity(machine, cpu),
            places.code_place(cpu) if cpu.present else "",
        )
        for cpu in machine.cpus
    ]
    return table(("cpu", "state", "next"), rows)


@command("cpu", "[NUMBER]", "1")
def _cpu(session: Session, number: str = "") -> str:
    """Select the CPU that the other commands work on, or show which one that is.

    CPUs count from 0. In a debugger, a CPU's thread has its number plus one.
    """
    if number and session.process:
        raise ArgumentError("a process's threads are selected now; `process off` ends that")
    if number:
        session.selected = _plugged_cpu(session, number) + 1
    return f"CPU {session.cpu.number} is selected"
