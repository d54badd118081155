"""Steps backwards over calls and out of them, for a debugger that cannot do so itself.

The last write to a return address is the call that pushed it, so this needs no symbols.
"""

from ..engine.protocol import StopReason
from ..listings.places import next_step
from ..machine import Cpu
from .threads import Threads


def is_at_return(cpu: Cpu) -> bool:
    return "ret" in next_step(cpu).split()


def back_to_call(threads: Threads, thread: int, slot: int, stop_on: int | None = None) -> bool:
    """Go to the call that pushed the return address at `slot`. If there is none, stay.

    `slot` is an address of that thread's. The call may be another CPU's, if the task moved.
    """
    now, cpu = threads.machine.time, threads[thread]
    size = cpu.regs.code_bits // 8
    if len(cpu.peek(slot, size)) == size:
        stop = threads.run(0, [threads.private_watch(thread, slot)], stop_on)
        if stop.reason is StopReason.WRITE and "call" in next_step(threads[stop.thread]).split():
            return True
        if stop.reason is not StopReason.INTERRUPTED:
            threads.machine.seek(now)
    return False


def back_over_call(threads: Threads, thread: int, stop_on: int | None = None) -> None:
    """Go back one instruction of a thread, where a call counts as one. `stop_on` is a run's."""
    stop = threads.stride(thread, backwards=True, stop_on=stop_on)
    if stop.thread == thread and is_at_return(threads[thread]):
        regs = threads[thread].regs
        slot = regs.rsp if regs.code_bits == 64 else regs.ss_base + regs.rsp
        back_to_call(threads, thread, slot, stop_on)
