"""The shell's commands that run the machine, and its breakpoints."""

import select
from collections.abc import Callable

from ...engine.protocol import StopReason
from ...errors import ArgumentError
from ...listings.places import next_step
from ...listings.processes import ending_text
from ...text.notation import code_address, parse_address, parse_count, parse_size
from ...triggers import Stop, Trigger, checked_cpu
from .. import calls
from ..segmented.stepping import stride_over_call
from .session import ShellSession, command, interruption

_KINDS = {
    StopReason.BREAKPOINT: "breakpoint",
    StopReason.WRITE: "watchpoint",
    StopReason.READ: "read watchpoint",
    StopReason.ACCESS: "access watchpoint",
}


def _placed(session: ShellSession, number: int) -> Trigger | None:
    return (session.process or session.machine).placed(session.triggers[number])


def _described(session: ShellSession, number: int) -> str:
    trigger = _placed(session, number) or session.triggers[number]
    where = code_address(trigger.address, session.cpu.locate(trigger.address).name)
    size = "" if trigger.reason is StopReason.BREAKPOINT else f"{trigger.size} bytes at "
    only = "" if trigger.cpu is None else f", on CPU {trigger.cpu} only"
    return f"{_KINDS[trigger.reason]} {number}: {size}{where}{only}"


def _why(session: ShellSession, stop: Stop) -> str:
    """Nothing, if a run just reached its limit."""
    for number in session.triggers:
        one = _placed(session, number)
        if not one or one.reason is not stop.reason or one.cpu not in (None, stop.cpu):
            continue
        if 0 <= (stop.address or 0) - one.address < one.size:
            return _described(session, number)
    return "interrupted" if stop.reason is StopReason.INTERRUPTED else ""


def _edge(session: ShellSession, backwards: bool) -> tuple[int, str]:
    bounds, process = session.threads.bounds, session.process
    if process and backwards:
        return bounds.start, f"this is the start of process {process.pid}"
    if process:
        return bounds.end, ending_text(process)
    time, name = (bounds.start, "start") if backwards else (bounds.end, "end")
    return time, f"this is the {name} of the recording"


def _one_step(session: ShellSession, backwards: bool, stop_on: int) -> str:
    triggers = session.triggers.values()
    session.selected = thread = session.thread
    stop = session.threads.stride(thread, backwards, triggers, stop_on, session.enter_handlers)
    edge, at_edge = _edge(session, backwards)
    if stop.address is not None:
        session.selected = stop.thread
    elif stop.reason is StopReason.LIMIT and stop.thread != thread:
        is_edge = stop.time == edge or not session.process
        return at_edge if is_edge else f"thread {thread} {'starts' if backwards else 'ends'} here"
    return _why(session, stop)


def _over_call(session: ShellSession, backwards: bool, stop_on: int) -> str:
    threads, thread, cpu = session.threads, session.thread, session.cpu
    edge, at_edge = _edge(session, backwards)
    if session.is_segmented:
        triggers = list(session.triggers.values())
        stop = stride_over_call(threads, thread, backwards, triggers, stop_on)
        session.selected = thread if stop.address is None else stop.thread
        return _why(session, stop) or at_edge * (stop.time == edge)
    if backwards:
        calls.back_over_call(threads, thread, stop_on)
        if session.machine.time == edge and threads.running != thread:
            return at_edge
        session.selected = None
        return "interrupted" if select.select([stop_on], [], [], 0)[0] else ""
    if "call" not in next_step(cpu).split():
        return _one_step(session, False, stop_on)
    caller, [call] = cpu.regs, cpu.disassemble()
    returned = Trigger(StopReason.BREAKPOINT, call.address + len(call.code))
    while True:
        stop = threads.run(edge, [returned, *session.triggers.values()], stop_on)
        session.selected = None  # the task may return on another CPU
        # A deeper call of the same function, or another task, passes the same address.
        if (session.cpu.regs.pc, session.cpu.regs.rsp) == (returned.address, caller.rsp):
            return ""
        if stop.reason is StopReason.LIMIT:
            return at_edge if session.process else "the call does not return in the recording"
        if why := _why(session, stop):
            return why


def _repeat(
    session: ShellSession, move: Callable[[ShellSession, bool, int], str], count: str, back: bool
) -> str:
    steps = parse_count(count.removeprefix("-"))
    backwards = back != count.startswith("-")
    edge, at_edge = _edge(session, backwards)
    with interruption() as stop_on:
        for _ in range(steps):
            if session.machine.time == edge:
                return at_edge
            if select.select([stop_on], [], [], 0)[0]:
                return "interrupted"
            why = move(session, backwards, stop_on)
            cpu = session.cpu
            here = Stop(StopReason.BREAKPOINT, cpu.time, cpu.regs.pc, cpu.number)
            if why := why or _why(session, here):
                return why
    return ""


@command("step", "[COUNT]", "10", aliases="s, si, stepi")
def _step(session: ShellSession, count: str = "1") -> str:
    """Go forwards by instructions, or backwards if the count is negative."""
    return _repeat(session, _one_step, count, back=False)


@command("reverse-step", "[COUNT]", "10", aliases="rs, rsi, reverse-stepi, back")
def _reverse_step(session: ShellSession, count: str = "1") -> str:
    """Go backwards by instructions."""
    return _repeat(session, _one_step, count, back=True)


@command("next", "[COUNT]", "10", aliases="n, ni, nexti")
def _next(session: ShellSession, count: str = "1") -> str:
    """Go forwards by instructions, where a whole call counts as one."""
    return _repeat(session, _over_call, count, back=False)


@command("reverse-next", "[COUNT]", "10", aliases="rn, rni, reverse-nexti")
def _reverse_next(session: ShellSession, count: str = "1") -> str:
    """Go backwards by instructions, where a whole call counts as one."""
    return _repeat(session, _over_call, count, back=True)


def _run(session: ShellSession, backwards: bool) -> str:
    edge, at_edge = _edge(session, backwards)
    departure = session.position
    if session.machine.time < edge if backwards else session.machine.time > edge:
        return at_edge  # of a process, which `seek` has left behind
    with interruption() as stop_on:
        stop = session.threads.run(edge, session.triggers.values(), stop_on)
    session.departures.append(departure)
    session.selected = stop.thread if session.process else None
    return _why(session, stop) or at_edge


@command("continue", aliases="c")
def _continue(session: ShellSession) -> str:
    """Run forwards to a breakpoint or a watchpoint, or until Ctrl-C."""
    return _run(session, backwards=False)


@command("reverse-continue", aliases="rc")
def _reverse_continue(session: ShellSession) -> str:
    """Run backwards to a breakpoint or a watchpoint, or until Ctrl-C."""
    return _run(session, backwards=True)


def _add(
    session: ShellSession, reason: StopReason, address: str, size: str = "1", cpu: int | None = None
) -> str:
    trigger = Trigger(reason, parse_address(address), parse_size(size), cpu=cpu)
    session.recording.check_vaddr(trigger.address)
    session.triggers_made += 1
    session.triggers[session.triggers_made] = trigger
    return _described(session, session.triggers_made)


@command("break", "ADDR [CPU]", "do_exit", aliases="b")
def _break(session: ShellSession, address: str, cpu: str = "") -> str:
    """Stop before the instruction at an address, on any CPU or only on the one with that number."""
    number = checked_cpu(parse_count(cpu), session.recording.cpus) if cpu else None
    return _add(session, StopReason.BREAKPOINT, address, cpu=number)


@command("watch", "ADDR [SIZE]", "jiffies_64")
def _watch(session: ShellSession, address: str, size: str = "1") -> str:
    """Stop at a write to a variable, or to some bytes."""
    return _add(session, StopReason.WRITE, address, size)


@command("rwatch", "ADDR [SIZE]", "jiffies_64")
def _rwatch(session: ShellSession, address: str, size: str = "1") -> str:
    """Stop at a read."""
    return _add(session, StopReason.READ, address, size)


@command("awatch", "ADDR [SIZE]", "jiffies_64")
def _awatch(session: ShellSession, address: str, size: str = "1") -> str:
    """Stop at a read or a write."""
    return _add(session, StopReason.ACCESS, address, size)


@command("breakpoints", aliases="info breakpoints, info break")
def _breakpoints(session: ShellSession) -> str:
    """List the breakpoints and the watchpoints."""
    return "\n".join(_described(session, number) for number in session.triggers) or "there are none"


@command("delete", "[NUMBER]", "1", aliases="d")
def _delete(session: ShellSession, number: str = "") -> str:
    """Remove a breakpoint or a watchpoint, or all of them."""
    chosen = [key for key in session.triggers if number in ("", str(key))]
    if number and not chosen:
        raise ArgumentError(f"there is no breakpoint or watchpoint {number}")
    for key in chosen:
        del session.triggers[key]
    return ""
