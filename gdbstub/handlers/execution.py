"""Running in both directions, and stop replies (GDB manual, E.3)."""

import re

from backwalk.debugger.front_end import FILES_CHANGED, KERNEL_MOVED
from backwalk.engine.protocol import StopReason
from backwalk.errors import Error
from backwalk.symbols import isolation
from backwalk.triggers import Stop, Trigger

from ..connection import FAILED, OK, THREAD, Connection, handles
from ..course import Course, Resume
from ..libraries import HeldStop
from ..threads import cpu_of, thread_id
from .triggers import SOFTWARE

_ACTION = re.compile(f"([cs]|[CS][0-9a-fA-F]{{2}})(?::{THREAD})?")
_NO_SIGNAL, _SIGINT, _SIGTRAP = 0, 2, 5
_NEW_LIBRARIES = f"T{_SIGTRAP:02x}library:;"
_WATCH_FIELDS = {StopReason.WRITE: "watch", StopReason.READ: "rwatch", StopReason.ACCESS: "awatch"}
# QEMU's flags for single steps.
_STEP_ENABLE, _STEP_NO_IRQ, _STEP_NO_TIMER = 1, 2, 4


def _stopped(signal: int = _SIGTRAP, field: str = "") -> str:
    """A stop reply that has yet to get its thread."""
    return f"T{signal:02x}{field}"


def _on_thread(connection: Connection, cpu: int, stop: str) -> str:
    connection.threads.report(cpu, connection.machine.time)
    connection.last_stop = f"{stop}thread:{thread_id(cpu)};"
    if connection.is_lldb and connection.session.has_several_cpus:
        connection.last_stop += f"name:CPU {cpu};"
        others = (connection.machine.cpus[n] for n in connection.session.present_cpus if n != cpu)
        if any(map(connection.is_at_breakpoint, others)):
            # No other thread has a reason. If LLDB asked them, it would take that for a hit.
            connection.last_stop += f"jstopinfo:{b'[]'.hex()};"
    return connection.last_stop


def _for_lldb(why: str) -> str:
    """SIGINT stops LLDB whatever it was doing, and is no crash that would end a batch run."""
    return _stopped(_SIGINT, f"description:{why.encode().hex()};")


def _at_edge(connection: Connection, resume: Resume) -> str:
    if connection.is_lldb:
        recording = connection.session.recording
        edge = {recording.end: ", the end", recording.start: ", the start"}
        now = connection.machine.time
        return _for_lldb(f"time {now}" + (f"{edge[now]} of the recording" if now in edge else ""))
    if connection.is_gdb and resume.alone is not None and resume.stepped is not None:
        # If its step off a breakpoint got the proper reply, gdb would hang at its next resume.
        connection.print("No more reverse-execution history.")
        return _stopped(_NO_SIGNAL)
    return _stopped(field=f"replaylog:{'begin' if resume.backwards else 'end'};")


def _breakpoint_field(connection: Connection, address: int) -> str:
    software = any(key[:2] == (SOFTWARE, address) for key in connection.triggers)
    name = "swbreak" if software else "hwbreak"
    return f"{name}:;" if f"{name}+" in connection.features else ""


def _halted(connection: Connection, why: str) -> str:
    """A stop that the debugger cannot take for one of its own, and so never resumes from."""
    if connection.is_lldb:
        return _for_lldb(why)
    connection.print(f"backwalk: {why}")
    return _stopped(_NO_SIGNAL)


def _is_readable(connection: Connection, watch: Trigger) -> bool:
    machine, address, size = connection.machine, watch.address, watch.size
    if connection.physical_memory:
        return len(machine.peek(address, size, physical=True)) == size
    return len(isolation.peek(machine, address, size)) == size


def _watchpoint_hit(connection: Connection, reason: StopReason, address: int) -> str:
    hit = [
        trigger
        for trigger in connection.all_triggers
        if trigger.reason is reason and address - trigger.address in range(trigger.size)
    ]
    if connection.is_lldb:
        address = hit[0].address  # LLDB 19 knows a watchpoint only by its first byte
    elif reason is StopReason.WRITE and not all(_is_readable(connection, one) for one in hit):
        # gdb's `watch` goes on in silence unless it sees the value change, as in MMIO it never can.
        why = f"watchpoint hit: a write to {address:#x}, whose value cannot be read"
        return _halted(connection, why)
    return _stopped(field=f"{_WATCH_FIELDS[reason]}:{address:x};")


def _has_misplaced_triggers(connection: Connection) -> bool:
    """Whether a live guest has started its kernel since the debugger put them into its image."""
    symbols = connection.session.symbols
    if not symbols or connection.session.known_offset in (None, symbols.offset):
        return False
    return any(trigger.address >= symbols.linux_text for trigger in connection.all_triggers)


def _paused(connection: Connection) -> str:
    """The debugger takes in the files that are loaded now, and resumes."""
    return _for_lldb(FILES_CHANGED) if connection.is_lldb else _NEW_LIBRARIES


def _after_libraries(connection: Connection, resume: Resume, cpu: int, reply: str) -> str:
    """gdb must have the new files before it looks at a stop, and a reply can have one reason."""
    libraries = connection.libraries
    if connection.is_gdb and reply != _NEW_LIBRARIES and libraries.are_stale(connection.session):
        libraries.held = HeldStop(connection.machine.time, resume.backwards, cpu, reply)
        return _NEW_LIBRARIES
    return reply


def _interrupted(connection: Connection) -> str:
    connection.wire.poll()
    connection.wire.interrupted = False
    return _stopped(_SIGINT)


def _report(connection: Connection, stop: Stop) -> str:
    if stop.reason is StopReason.INTERRUPTED:
        return _interrupted(connection)
    if stop.address is None:
        return _stopped()
    if stop.reason is StopReason.BREAKPOINT:
        return _stopped(field=_breakpoint_field(connection, stop.address))
    return _watchpoint_hit(connection, stop.reason, stop.address)


def _course(connection: Connection, backwards: bool) -> Course:
    course, now = connection.course, connection.machine.time
    if not course or (course.backwards, course.time) != (backwards, now):
        course = Course(connection.session, backwards, connection.wire.input_fd, now)
        connection.course = course
    return course


def _lifted(connection: Connection, cpu: int | None) -> list[Trigger]:
    """A handler on the way may run the very instruction that the debugger is stepping off."""
    lifted = connection.lifted.get(connection.machine.time)
    if cpu is None or not lifted:
        return []
    return lifted.get(connection.session.cpu_or_running(cpu).regs.pc, [])


def _move(connection: Connection, resume: Resume) -> tuple[str, int | None]:
    """The stop reply, and the CPU that hit a trigger if one did."""
    recording, course = connection.session.recording, _course(connection, resume.backwards)
    limit = recording.start if resume.backwards else recording.end
    if connection.aim is not None:
        limit = min(max(connection.aim, recording.start), course.origin)
    if course.origin == limit:
        return _at_edge(connection, resume), None
    # LLDB takes any stop for the answer to its Ctrl-C, so one from before this packet is spent.
    connection.wire.interrupted &= not connection.is_lldb
    connection.wire.poll()
    if connection.wire.interrupted:
        return _interrupted(connection), None
    # After the limit was chosen, so that no kernel starts unseen before it.
    if resume.stepped is None and _has_misplaced_triggers(connection):
        return _halted(connection, KERNEL_MOVED), None
    lifted = _lifted(connection, resume.stepped)
    meant = resume if connection.session.has_several_cpus else resume._replace(alone=None)
    pause = limit
    if resume.stepped is None and course.unfinished is None:
        if connection.libraries.are_stale(connection.session):
            return _paused(connection), None
        pause = connection.libraries.pause_before(connection.session, course.origin, limit)
    stop = course.resume(meant, pause, connection.all_triggers, lifted)
    if not stop:
        return _at_edge(connection, resume) if pause == limit else _paused(connection), None
    return _report(connection, stop), None if stop.address is None else stop.cpu


def _resume(connection: Connection, resume: Resume) -> str:
    session = connection.session
    if connection.aim is not None:
        resume = resume._replace(backwards=True)
    held, connection.libraries.held = connection.libraries.held, None
    if held and (held.time, held.backwards) == (connection.machine.time, resume.backwards):
        return _on_thread(connection, held.cpu, held.reply)
    stepped = resume.stepped
    if resume.alone is None:
        connection.threads.named.clear()
        unfinished = _course(connection, resume.backwards).unfinished
        stepped = stepped if unfinished is None else unfinished
    try:
        reply, cpu = _move(connection, resume)
    except Error as error:
        connection.course, cpu = None, connection.threads.stopped if stepped is None else stepped
        if connection.is_lldb:
            reply = _for_lldb(str(error))
        else:
            connection.print(f"backwalk: {error}")
            # The one reply that ends every command of gdb's, even one that would step again.
            reply = _at_edge(connection, resume)
    finally:
        connection.lifted.clear()
    if cpu is None:
        cpu = session.cpu.number if connection.aim is not None else stepped
    if cpu is None:
        cpu = connection.machine.cpu
    # LLDB's step off a breakpoint does not change which CPU a reverse command is for.
    session.selected = cpu
    if resume.alone is not None and cpu not in resume.alone:
        cpu = min(resume.alone) if stepped is None else stepped
    return _on_thread(connection, cpu, _after_libraries(connection, resume, cpu, reply))


@handles(r"\?")
def _why_stopped(connection: Connection) -> str:
    return _on_thread(connection, connection.session.cpu.number, _stopped())


@handles(r"vCont\?")
def _actions(_connection: Connection) -> str:
    return "vCont;c;C;s;S"


@handles("vCont;(.+)")
def _forwards(connection: Connection, actions: str) -> str:
    stepped, resumed = None, []
    for text in actions.split(";"):
        action = _ACTION.fullmatch(text)
        if not action or (cpu_of(action[2]) or 0) >= connection.session.recording.cpus:
            return FAILED
        resumed.append(cpu := cpu_of(action[2]))
        if action[1][0] in "sS" and stepped is None:
            stepped = connection.threads.general if cpu is None else cpu
    named = {cpu for cpu in resumed if cpu is not None}
    # LLDB names every thread that it resumes.
    is_all = None in resumed or (len(named) > 1 and named >= {*connection.session.present_cpus})
    alone = None if is_all else named
    return _resume(connection, Resume(False, stepped, alone))


@handles("([cs]|[CS][0-9a-fA-F]{2})(?:[:;].*)?")
def _forwards_without_threads(connection: Connection, action: str) -> str:
    threads = connection.threads
    if action[0] in "cC":
        return _resume(connection, Resume(False))
    if threads.alone is None:
        return _resume(connection, Resume(False, threads.general))
    return _resume(connection, Resume(False, threads.alone, {threads.alone}))


def _asks_which_thread(connection: Connection) -> bool:
    """Whether to find out which thread gdb wants to step, since `bs` does not say.

    gdb passes over the news that a thread was created. It then reads the registers of the thread
    that it is stepping, which sets Hg, and sends `bs` again. Other clients may not do so.
    """
    threads = connection.threads
    if not connection.is_gdb or threads.named <= {threads.stopped}:
        return False
    return _course(connection, True).unfinished is None


@handles("b([cs])")
def _backwards(connection: Connection, action: str) -> str:
    threads = connection.threads
    if threads.alone is not None:
        stepped = threads.alone if action == "s" else None
        return _resume(connection, Resume(True, stepped, {threads.alone}))
    if action == "c":
        return _resume(connection, Resume(True))
    if connection.asked_which_thread or not _asks_which_thread(connection):
        connection.asked_which_thread = False
        return _resume(connection, Resume(True, threads.general))
    connection.asked_which_thread = True
    return _on_thread(connection, connection.session.cpu.number, _stopped(field="create:;"))


@handles(r"qqemu\.sstepbits")
def _step_flag_names(_connection: Connection) -> str:
    """Tools that read page tables recognise QEMU by this."""
    return f"ENABLE={_STEP_ENABLE},NOIRQ={_STEP_NO_IRQ},NOTIMER={_STEP_NO_TIMER}"


@handles(r"qqemu\.sstep")
def _step_flags(connection: Connection) -> str:
    passing = 0 if connection.session.enter_handlers else _STEP_NO_IRQ | _STEP_NO_TIMER
    return hex(_STEP_ENABLE | passing)


@handles(r"Qqemu\.sstep[=:](?:0x)?([0-7])")
def _set_step_flags(connection: Connection, flags: str) -> str:
    connection.session.enter_handlers = not int(flags) & _STEP_NO_IRQ
    return OK
