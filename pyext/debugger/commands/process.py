"""The commands that debug one Linux process, and cross between it and the kernel."""

from ...errors import ArgumentError
from ...listings.processes import files_table, process_summary, thread_table
from ...process import ProcessReplay
from .table import Session, command


def _chosen(session: Session) -> ProcessReplay:
    if not session.process:
        raise ArgumentError("choose a process first, with `process PID|NAME` (in lldb, `pid`)")
    return session.process


@command("process", "[TEXT]", "greeter")
def _process(session: Session, which: str = "") -> str:
    """Debug one Linux process, by its pid or its name. `process off` debugs the machine again.

    Its program and its libraries are loaded, and its threads are the debugger's. Breakpoints,
    watchpoints and steps stay in it, and runs end where it starts and ends. If it does not live
    now, this goes to the start of its program or to its end. With no argument, this shows it.
    """
    if which == "off":
        session.follow(None)
        return "the whole machine is being debugged"
    if which:
        process = session.recording.process(which, session.machine)
        now = session.machine.time
        summary = process_summary(process)
        if not process.start <= now <= process.end:
            session.travel(process.program_start if now < process.start else process.end)
        session.follow(process)
        return summary
    if not session.process:
        return "the whole machine is being debugged; give a pid or a name to choose a process"
    process = session.process
    parts = process_summary(process), thread_table(process, session.thread), files_table(process)
    return "\n\n".join(filter(None, parts))


@command("enter-syscall")
def _enter_system_call(session: Session) -> str:
    """Go into the system call that the thread is in, or else into its next one.

    It stops at the start of the kernel's function for that call, and needs vmlinux.
    """
    process, thread, departure = _chosen(session), session.thread, session.position
    number = process.enter_system_call(thread)
    session.departures.append(departure)
    session.selected = thread
    return f"thread {thread} is in system call {number} at time {session.machine.time}"


@command("leave-kernel", "[forwards|backwards]")
def _leave_kernel(session: Session, direction: str = "forwards") -> str:
    """Go to where the thread returns to user mode, or backwards to where it entered the kernel."""
    if direction not in ("forwards", "backwards"):
        raise ArgumentError("usage: leave-kernel [forwards|backwards]")
    process, thread, departure = _chosen(session), session.thread, session.position
    process.leave_kernel(direction == "backwards", thread)
    session.departures.append(departure)
    session.selected = thread
    return f"thread {thread} is in user mode at time {session.machine.time}"
