"""Which of Linux's per-CPU areas belongs to which CPU.

Linux numbers the CPUs in the order in which it finds them, which after a hotplug need not be the
machine's order. So a CPU's area is found from the base of GS, as Linux itself finds it.
"""

import struct

from ..errors import AddressError
from ..symbols import kernel_memory
from ..symbols.table import Symbol
from ..symbols.views import MachineState, NamedSymbols

# More than the machine can have, since Linux also numbers the sockets that are empty.
_MOST_AREAS = 256


class PerCpuAreas:
    """Answers for wherever a machine stands."""

    def __init__(self, symbols: NamedSymbols) -> None:
        self._offsets = symbols.named("__per_cpu_offset")

    def offset_of(self, machine: MachineState, cpu: int) -> int | None:
        """What a CPU adds to the address of a per-CPU variable, or None if it runs no Linux."""
        cpus = machine.cpus
        size = min(self._offsets.size, 8 * _MOST_AREAS)
        table = kernel_memory.peek(machine, self._offsets.address, size)
        if len(table) < size:
            return None
        offsets = struct.unpack_from(f"<{size // 8}Q", table)
        if len(cpus) > 1 and cpus[cpu].present:
            regs = cpus[cpu].regs
            # In the kernel either can be its own, since it swaps them only after it is entered.
            bases = [regs.kernel_gs_base] if regs.cs & 3 else [regs.gs_base, regs.kernel_gs_base]
            for base in bases:
                if base and base in offsets:
                    return base
        # The boot CPU has its area before GS points to it.
        return offsets[0] if cpu == 0 else None

    def cpu_with(self, machine: MachineState, offset: int) -> int | None:
        numbers = range(len(machine.cpus))
        return next((cpu for cpu in numbers if self.offset_of(machine, cpu) == offset), None)

    def needed_offset_of(self, machine: MachineState, cpu: int, what: str) -> int:
        if (offset := self.offset_of(machine, cpu)) is None:
            where = f" on CPU {cpu}" if len(machine.cpus) > 1 else ""
            raise AddressError(
                f"{what} is a per-CPU variable, and has no address at time {machine.time}, "
                f"when the kernel is not running{where}"
            )
        return offset

    def copy_of(self, machine: MachineState, cpu: int, symbol: Symbol) -> Symbol:
        offset = self.needed_offset_of(machine, cpu, symbol.name)
        return symbol._replace(address=(symbol.address + offset) % 2**64)
