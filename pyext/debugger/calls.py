"""Steps backwards over calls and out of them, for a debugger that cannot do so itself.

The last write to a return address is the call that pushed it, so this needs no symbols.
"""

from ..engine.protocol import StopReason
from ..listings.places import next_step
from ..machine import Machine
from ..triggers import Trigger

_USER_MODE = 3


def is_at_return(machine: Machine) -> bool:
    return "ret" in next_step(machine).split()


def back_to_call(machine: Machine, slot: int, stop_on: int | None = None) -> bool:
    """Go to the call that pushed the return address at `slot`. If there is none, stay."""
    now, size = machine.time, machine.regs.code_bits // 8
    if len(machine.peek(slot, size)) == size:
        # Another process may have its stack at the same address.
        shared = machine.regs.cs & _USER_MODE == _USER_MODE
        address = machine.physical_address(slot) if shared else slot
        stop = machine.run(0, Trigger(StopReason.WRITE, address, physical=shared), stop_on)
        if stop.reason is StopReason.WRITE and "call" in next_step(machine).split():
            return True
        if stop.reason is not StopReason.INTERRUPTED:
            machine.seek(now)
    return False


def back_over_call(machine: Machine, stop_on: int | None = None) -> None:
    """Go back one instruction, where a whole call counts as one. `stop_on` is as in a run."""
    machine.stride(backwards=True, stop_on=stop_on)
    if is_at_return(machine):
        regs = machine.regs
        back_to_call(
            machine, regs.rsp if regs.code_bits == 64 else regs.ss_base + regs.rsp, stop_on
        )
