"""The commands of QEMU's monitor that look at the machine, with output like QEMU's."""

import re

from backwalk.debugger.commands import Session
from backwalk.errors import ArgumentError
from backwalk.machine import Cpu

from . import page_tables
from .expressions import value_of
from .memory import Examiner
from .registers import register_dump

HELP = """\
As in QEMU's monitor: info registers [-a|N], info cpus, info mem, info tlb, gva2gpa ADDR,
and x and xp, such as xp /8gx 0x1000."""
_COMMAND = re.compile(r"\s*(info|xp|x|gva2gpa)\b\s*(.*?)\s*", re.DOTALL)


def _registers(session: Session, which: str) -> str:
    present = session.present_cpus
    if which and which != "-a" and (number := value_of(which, session.cpu.regs)) not in present:
        return f"CPU#{number} not available"
    numbers = present if which == "-a" else [number if which else session.cpu.number]
    return "\n".join(f"\nCPU#{n}\n{register_dump(session.machine.cpus[n].regs)}" for n in numbers)


def _cpus(session: Session) -> str:
    """QEMU gives the host's thread of each. Here it is the debugger's."""
    return "\n".join(
        f"{'*' if number == session.cpu.number else ' '} CPU #{number}: thread_id={number + 1}"
        for number in session.present_cpus
    )


def _info(session: Session, text: str) -> str:
    match text.split():
        case ["registers", *which]:
            return _registers(session, " ".join(which))
        case ["cpus"]:
            return _cpus(session)
        case ["mem"]:
            return page_tables.ranges(session.cpu)
        case ["tlb"]:
            return page_tables.pages(session.cpu)
    raise ArgumentError("usage: info registers|cpus|mem|tlb; a replay has no devices to show")


def _translation(cpu: Cpu, text: str) -> str:
    paddr = cpu.translate(value_of(text, cpu.regs))
    return "Unmapped" if paddr is None else f"gpa: {hex(paddr) if paddr else 0}"


class QemuMonitor:
    """It remembers the format that `x` and `xp` had last."""

    def __init__(self) -> None:
        self._examiner = Examiner()

    def answer(self, session: Session, line: str) -> str | None:
        """None if the line is no command of QEMU's."""
        if not (found := _COMMAND.fullmatch(line)):
            return None
        name, text = found.groups()
        if name == "info":
            return _info(session, text)
        if name == "gva2gpa":
            return _translation(session.cpu, text)
        return self._examiner.dump(session.cpu, text, physical=name == "xp")
