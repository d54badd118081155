"""A step in either direction for which a whole call, near or far or by INT, is one instruction.

Boot code does more with a return address than return to it. It moves it to another stack when it
switches modes, or reads a string that follows the call and then returns past that.
"""

from collections.abc import Sequence
from functools import partial

from ...engine.protocol import StopReason
from ...triggers import Stop, Trigger
from ..threads import Threads
from .stack import AFTER_CALL, LONGEST_CALL, Transfer, next_transfer, top_of, watch_on

# A stack pointer that is further below another is on another stack.
_DEEPEST_RECURSION = 1 << 14
# Once a return address is off the stack, its slot may be used for ever by other calls.
_MOST_USES = 2000


def _is_deeper(top: int, than: int) -> bool:
    return 0 < than - top < _DEEPEST_RECURSION


def _is_hit(stop: Stop, triggers: Sequence[Trigger]) -> bool:
    return stop.address is None or any(
        one.reason is stop.reason and stop.address - one.address in range(one.size)
        for one in triggers
    )


def _arrival(threads: Threads, thread: int) -> Stop:
    return Stop(StopReason.LIMIT, threads.machine.time, None, thread - 1, thread)


def _last_transfer(threads: Threads, thread: int) -> Transfer:
    machine = threads.machine
    machine.step(-1)
    found = next_transfer(threads[thread])
    machine.step()
    return found


def run_to_return(
    threads: Threads,
    thread: int,
    call: tuple[int, int, int],
    triggers: Sequence[Trigger],
    stop_on: int | None,
) -> Stop:
    """`call` has the return address, its slot, and the top of the stack before the call."""
    address, slot, top = call
    cpu, calls_in_slot = threads[thread], 0
    own = [Trigger(StopReason.BREAKPOINT, address, cpu=cpu.number), watch_on(slot, cpu)]
    uses = 0
    while True:
        stop = threads.run(threads.horizon, [*triggers, *own[: 1 + (uses < _MOST_USES)]], stop_on)
        is_back = (stop.reason, stop.address, stop.thread) == (own[0].reason, address, thread)
        if is_back and not _is_deeper(top_of(cpu.regs), top):
            return _arrival(threads, thread)
        if _is_hit(stop, triggers):
            return stop
        if stop.reason is StopReason.ACCESS:
            uses += 1
            transfer = _last_transfer(threads, thread)
            calls_in_slot += (transfer is Transfer.CALL) - (transfer is Transfer.RETURN)
            is_back = cpu.regs.pc == address and not _is_deeper(top_of(cpu.regs), top)
            if calls_in_slot < 0 or is_back:
                return _arrival(threads, thread)


def _forwards(
    threads: Threads, thread: int, triggers: Sequence[Trigger], stop_on: int | None
) -> Stop:
    cpu = threads[thread]
    before, code = cpu.regs, cpu.disassemble()[0].code if cpu.peek(cpu.regs.pc, 1) else b""
    is_call = code and next_transfer(cpu) is Transfer.CALL
    stop = threads.stride(thread, False, triggers, stop_on)
    after = before.pc + len(code)
    if not is_call or (stop.reason, stop.thread) != (StopReason.LIMIT, thread):
        return stop
    # The stride has passed over a handler that was quick to return, or never got past one.
    if cpu.regs.pc == after or top_of(cpu.regs) == top_of(before):
        return stop
    if any(one.reason is StopReason.BREAKPOINT and one.address == cpu.regs.pc for one in triggers):
        return stop
    call = after, top_of(cpu.regs), top_of(before)
    return run_to_return(threads, thread, call, triggers, stop_on)


def _back_by_slot(threads: Threads, thread: int, most_uses: int) -> bool:
    """From a return to the last call with its slot that no other return has ended."""
    cpu, returns = threads[thread], 1
    watch = watch_on(top_of(cpu.regs), cpu)
    for _ in range(most_uses):
        if threads.run(0, [watch]).reason is not StopReason.ACCESS:
            break
        transfer = next_transfer(cpu)
        returns += (transfer is Transfer.RETURN) - (transfer is Transfer.CALL)
        if not returns:
            return True
    return False


def _back_by_address(threads: Threads, thread: int, address: int, top: int) -> bool:
    """To the call that lies just before a return address."""
    cpu, first = threads[thread], max(address - LONGEST_CALL, 0)
    code = cpu.peek(first, address - first)
    if not AFTER_CALL.search(code):
        return False
    places = [Trigger(StopReason.BREAKPOINT, at, cpu=cpu.number) for at in range(first, address)]
    while threads.run(0, places).reason is StopReason.BREAKPOINT:
        if not _is_deeper(top_of(cpu.regs), top):
            ends_there = cpu.regs.pc + len(cpu.disassemble()[0].code) == address
            return ends_there and next_transfer(cpu) is Transfer.CALL
    return False


def _backwards(
    threads: Threads, thread: int, triggers: Sequence[Trigger], stop_on: int | None
) -> Stop:
    machine, cpu = threads.machine, threads[thread]
    after = cpu.regs
    stop = threads.stride(thread, True, triggers, stop_on)
    is_there = (stop.reason, stop.thread) == (StopReason.LIMIT, thread)
    if not is_there or next_transfer(cpu) is not Transfer.RETURN:
        return stop
    if any(one.reason is StopReason.BREAKPOINT and one.address == cpu.regs.pc for one in triggers):
        return stop
    for search in (
        partial(_back_by_slot, threads, thread, 1),
        partial(_back_by_address, threads, thread, after.pc, top_of(after)),
        partial(_back_by_slot, threads, thread, _MOST_USES),
    ):
        is_found, call_time = search(), machine.time
        machine.seek(stop.time)
        if is_found:
            return threads.run(call_time, triggers, stop_on)
    return stop


def stride_over_call(
    threads: Threads,
    thread: int,
    backwards: bool,
    triggers: Sequence[Trigger] = (),
    stop_on: int | None = None,
) -> Stop:
    """Breakpoints and watchpoints in the call stop it."""
    return (_backwards if backwards else _forwards)(threads, thread, triggers, stop_on)
