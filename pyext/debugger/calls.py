"""Steps backwards over calls and out of them, for a debugger that cannot do so itself.

The last write to a return address is the call that pushed it, so this needs no symbols.
"""

from ..engine.protocol import StopReason
from ..listings.places import next_step
from ..machine import Cpu, Machine
from ..triggers import Trigger

_USER_MODE = 3


def is_at_return(cpu: Cpu) -> bool:
    return "ret" in next_step(cpu).split()


def back_to_call(machine: Machine, number: int, slot: int, stop_on: int | None = None) -> bool:
    """Go to the call that pushed the return address at `slot`. If there is none, stay.

    `slot` is an address on the CPU with that number. The call may be another's, if the task moved.
    """
    now, cpu = machine.time, machine.cpus[number]
    size = cpu.regs.code_bits // 8
    if len(cpu.peek(slot, size)) == size:
        # Another process may have its stack at the same address.
        shared = cpu.regs.cs & _USER_MODE == _USER_MODE
        address = cpu.physical_address(slot) if shared else slot
        stop = machine.run(0, Trigger(StopReason.WRITE, address, physical=shared), stop_on)
        if stop.reason is StopReason.WRITE and "call" in next_step(machine.cpus[stop.cpu]).split():
            return True
        if stop.reason is not StopReason.INTERRUPTED:
            machine.seek(now)
    return False


def back_over_call(machine: Machine, number: int, stop_on: int | None = None) -> None:
    """Go back one instruction of a CPU, where a whole call counts as one. `stop_on` is a run's."""
    machine.stride(backwards=True, stop_on=stop_on, cpu=number)
    if machine.cpu == number and is_at_return(machine.cpus[number]):
        regs = machine.regs
        slot = regs.rsp if regs.code_bits == 64 else regs.ss_base + regs.rsp
        back_to_call(machine, number, slot, stop_on)
