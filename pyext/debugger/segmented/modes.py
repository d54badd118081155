"""The mode in which to decode an address: the one in which the recording runs it, near to now."""

from typing import NamedTuple

from ...engine.protocol import StopReason
from ...machine import Cpu, Machine
from ...triggers import Trigger

# Real mode reaches no further.
_LOW_MEMORY = 0x110000
_SEGMENT = 1 << 16
# The addresses that one search is for, and the steps around its first hit in which it goes on.
_STRETCH = 64
_NEARBY_STEPS = 20_000


class Mode(NamedTuple):
    bits: int
    # That of the code segment.
    base: int


def _mode_of(cpu: Cpu) -> Mode:
    return Mode(cpu.regs.code_bits, cpu.regs.pc - cpu.regs.rip)


class CodeModes:
    """It moves `scout`, and keeps its answers until the time changes."""

    def __init__(self, scout: Machine) -> None:
        self._scout = scout
        self._time = -1
        self._modes: dict[int, Mode] = {}
        self._searched: set[int] = set()

    def _note_hit(self, cpu: Cpu) -> bool:
        """Unless the address has other code then than now."""
        then = self._scout.cpus[self._scout.cpu]
        if not then.peek(then.regs.pc, 1):
            return False
        [instruction] = then.disassemble()
        if cpu.peek(instruction.address, len(instruction.code)) != instruction.code:
            return False
        self._modes.setdefault(instruction.address, _mode_of(then))
        return True

    def _collect(self, cpu: Cpu, addresses: set[int], limit: int) -> None:
        """From a hit."""
        while addresses:
            addresses.discard(self._scout.regs.pc)
            places = [Trigger(StopReason.BREAKPOINT, at) for at in addresses]
            if self._scout.run(limit, places).reason is not StopReason.BREAKPOINT:
                return
            self._note_hit(cpu)

    def _search(self, cpu: Cpu, first: int) -> None:
        scout, addresses = self._scout, set(range(first, first + _STRETCH))
        places = [Trigger(StopReason.BREAKPOINT, at) for at in addresses]
        end = scout._cursor.store.end
        for limit in (min(cpu.time + _NEARBY_STEPS, end), 0, end):
            scout.seek(cpu.time)
            if scout.run(limit, places).reason is StopReason.BREAKPOINT and self._note_hit(cpu):
                hit = scout.time
                for near in (min(hit + _NEARBY_STEPS, end), max(hit - _NEARBY_STEPS, 0)):
                    scout.seek(hit)
                    self._collect(cpu, addresses, near)
                return

    def of(self, cpu: Cpu, address: int) -> Mode | None:
        """None if nothing near it runs, or if it cannot be 16-bit code."""
        own = _mode_of(cpu)
        if address == cpu.regs.pc:
            return own
        if address >= _LOW_MEMORY and not (own.bits == 16 and 0 <= address - own.base < _SEGMENT):
            return None
        if self._time != cpu.time:
            self._time, self._modes, self._searched = cpu.time, {}, set()
        self._modes[cpu.regs.pc] = own
        if (first := address - address % _STRETCH) not in self._searched:
            self._search(cpu, first)
            self._searched.add(first)
        # What does not run, such as the path for an error, is in the mode of the code before it.
        near = [*range(address, address - 2 * _STRETCH, -1), *range(address, first + _STRETCH)]
        return next((self._modes[at] for at in near if at in self._modes), None)
