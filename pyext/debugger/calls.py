"""Steps backwards over calls and out of them, for a debugger that cannot do so itself.

The last write to a return address is the call that pushed it, so this needs no symbols.
"""

from collections.abc import Sequence

from ..engine.protocol import StopReason
from ..listings.places import next_step
from ..machine import Cpu
from ..symbols.thunks import is_in_thunk
from ..triggers import Stop, Trigger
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


def _is_in_thunk(threads: Threads, thread: int) -> bool:
    cpu, symbols = threads[thread], threads.recording.symbols
    if not (symbols and symbols.is_linux_64 and (pc := cpu.regs.pc) >> 63):
        return False
    return is_in_thunk(cpu.locate(pc), cpu.peek)


def back_out_of_thunks(
    threads: Threads,
    thread: int,
    stop: Stop,
    triggers: Sequence[Trigger] = (),
    stop_on: int | None = None,
) -> Stop:
    """Go on with a step backwards that has ended with `stop`, while it is in Linux's thunks."""
    breakpoints = {one.address for one in triggers if one.reason is StopReason.BREAKPOINT}
    while (
        (stop.reason, stop.thread) == (StopReason.LIMIT, thread)
        and stop.time > threads.bounds.start
        and _is_in_thunk(threads, thread)
        and threads[thread].regs.pc not in breakpoints
    ):
        stop = threads.stride(thread, True, triggers, stop_on)
    return stop


def back_over_call(threads: Threads, thread: int, stop_on: int | None = None) -> None:
    """Go back one instruction of a thread, where a call counts as one. `stop_on` is a run's."""
    stop = threads.stride(thread, backwards=True, stop_on=stop_on)
    if stop.thread == thread and is_at_return(threads[thread]):
        regs = threads[thread].regs
        slot = regs.rsp if regs.code_bits == 64 else regs.ss_base + regs.rsp
        if back_to_call(threads, thread, slot, stop_on):
            return
    if threads.machine.time == stop.time:  # or the search was interrupted
        back_out_of_thunks(threads, thread, stop, stop_on=stop_on)
