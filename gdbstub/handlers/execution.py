"""Running in both directions, and stop replies (GDB manual, E.3)."""

import re

from backwalk.debugger.front_end import FILES_CHANGED, KERNEL_MOVED
from backwalk.engine.protocol import StopReason
from backwalk.errors import Error
from backwalk.listings.processes import ending_text
from backwalk.symbols import isolation
from backwalk.triggers import Stop, Trigger

from ..connection import FAILED, OK, THREAD, Connection, Parting, handles
from ..course import Course, Resume
from ..libraries import HeldStop
from ..signals import remote_number
from ..threads import id_in
from ..wire import DisconnectedError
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


def _on_thread(connection: Connection, thread: int, stop: str) -> str:
    connection.threads.report(thread, connection.machine.time)
    connection.last_stop = f"{stop}thread:{thread:x};"
    if connection.is_lldb and connection.names_threads:
        threads = connection.session.threads
        connection.last_stop += connection.name_field(thread)
        others = (threads.view(other) for other in threads.present if other != thread)
        if any(map(connection.is_at_breakpoint, others)):
            # No other thread has a reason. If LLDB asked them, it would take that for a hit.
            connection.last_stop += f"jstopinfo:{b'[]'.hex()};"
    return connection.last_stop


def _for_lldb(why: str) -> str:
    """SIGINT stops LLDB whatever it was doing, and is no crash that would end a batch run."""
    return _stopped(_SIGINT, f"description:{why.encode().hex()};")


def _edge_text(connection: Connection) -> str:
    recording, process = connection.session.recording, connection.session.process
    edges = {
        recording.end: "the end of the recording",
        recording.start: "the start of the recording",
    }
    if process:
        edges[process.start] = f"the start of process {process.pid}"
    if process and process.ending:
        edges[process.end] = ending_text(process)
    return edges.get(connection.machine.time, "")


def _fatal_signal(connection: Connection, resume: Resume) -> int | None:
    """A debugger is told of it at the process's end, until it passes it on."""
    process = connection.session.process
    ending = process.ending if process and process.end == connection.machine.time else None
    if not ending or resume.backwards or resume.has_signal:
        return None
    # gdb would take a SIGTRAP for the end of a step, and step again.
    number = remote_number(ending.signal_name or "")
    return None if number == _SIGTRAP else number


def _at_edge(connection: Connection, resume: Resume) -> str:
    edge = _edge_text(connection)
    if connection.is_lldb:
        return _for_lldb(f"time {connection.machine.time}" + f", {edge}" * bool(edge))
    if connection.aim == connection.machine.time and not edge:
        return _stopped(_NO_SIGNAL)
    if signal := _fatal_signal(connection, resume):
        return _stopped(signal)
    if edge and connection.session.process:
        connection.print(f"backwalk: {edge}")
    elif (guest := connection.session.guest) and guest.has_ended and not resume.backwards:
        connection.print("backwalk: the guest has ended, but you can still run backwards")
    if connection.is_gdb and resume.alone is not None and resume.stepped is not None:
        # If its step off a breakpoint got the proper reply, gdb would hang at its next resume.
        connection.print("No more reverse-execution history.")
        return _stopped(_NO_SIGNAL)
    return _stopped(field=f"replaylog:{'begin' if resume.backwards else 'end'};")


def _breakpoint_field(connection: Connection, address: int) -> str:
    if connection.imitates_qemu and connection.session.threads[None].regs.rip != address:
        return ""  # gdb knows of no breakpoint there, and would go on in silence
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
    cpu = connection.session.threads[None]
    if connection.physical_memory:
        return len(machine.peek(address, size, physical=True)) == size
    return len(isolation.peek(cpu, address, size)) == size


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


def _after_libraries(connection: Connection, resume: Resume, thread: int, reply: str) -> str:
    """gdb must have the new files before it looks at a stop, and a reply can have one reason."""
    libraries = connection.libraries
    if connection.is_gdb and reply != _NEW_LIBRARIES and libraries.are_stale(connection.session):
        libraries.held = HeldStop(connection.machine.time, resume.backwards, thread, reply)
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
    threads = connection.session.threads
    if not course or (course.backwards, course.time, course.threads) != (backwards, now, threads):
        course = Course(connection.session, threads, backwards, connection.wire.input_fd, now)
        connection.course = course
    course.passes_thunks = connection.passes_thunks
    course.passes_calls_below = connection.architecture.bits if connection.passes_calls else None
    return course


def _lifted(connection: Connection, thread: int | None) -> list[Trigger]:
    """A handler on the way may run the very instruction that the debugger is stepping off."""
    lifted = connection.lifted.get(connection.machine.time)
    if thread is None or not lifted:
        return []
    return lifted.get(connection.session.threads[thread].regs.pc, [])


def _move(connection: Connection, resume: Resume) -> tuple[str, int | None]:
    """The stop reply, and the thread that hit a trigger if one did."""
    bounds, course = connection.session.threads.bounds, _course(connection, resume.backwards)
    limit = bounds.start if resume.backwards else course.threads.horizon
    if connection.aim is not None and connection.aims_forwards:
        limit = max(min(connection.aim, limit), course.origin)
    elif connection.aim is not None:
        limit = min(max(connection.aim, bounds.start), course.origin)
    if course.origin <= limit if resume.backwards else course.origin >= limit:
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
    meant = resume if connection.session.threads.are_several else resume._replace(alone=None)
    pause = limit
    if resume.stepped is None and course.unfinished is None:
        if connection.libraries.are_stale(connection.session):
            return _paused(connection), None
        pause = connection.libraries.pause_before(connection.session, course.origin, limit)
    stop = course.resume(meant, pause, connection.all_triggers, lifted)
    # The guest has ended on the way.
    if stop and stop.reason is StopReason.LIMIT and stop.time == course.threads.horizon < limit:
        return _at_edge(connection, resume), None
    is_at_aim = connection.is_gdb and connection.aim == connection.machine.time
    if not stop and is_at_aim and connection.is_at_breakpoint(cpu := connection.session.cpu):
        return _stopped(field=_breakpoint_field(connection, cpu.regs.pc)), None
    if not stop:
        return _at_edge(connection, resume) if pause == limit else _paused(connection), None
    return _report(connection, stop), None if stop.address is None else stop.thread


def _resume(connection: Connection, resume: Resume) -> str:
    session = connection.session
    if connection.aim is not None:
        resume = resume._replace(backwards=not connection.aims_forwards)
    held, connection.libraries.held = connection.libraries.held, None
    if held and (held.time, held.backwards) == (connection.machine.time, resume.backwards):
        return _on_thread(connection, held.thread, held.reply)
    stepped = resume.stepped
    if resume.alone is None:
        connection.threads.named.clear()
        unfinished = _course(connection, resume.backwards).unfinished
        stepped = stepped if unfinished is None else unfinished
    try:
        reply, thread = _move(connection, resume)
    except DisconnectedError:
        connection.parting = Parting.DETACH  # the guest was running, and goes on
        raise
    except Error as error:
        connection.course = None
        thread = connection.threads.stopped if stepped is None else stepped
        if connection.is_lldb:
            reply = _for_lldb(str(error))
        else:
            connection.print(f"backwalk: {error}")
            # The one reply that ends every command of gdb's, even one that would step again.
            reply = _at_edge(connection, resume)
    finally:
        connection.lifted.clear()
    is_at_end = session.process and session.process.end == connection.machine.time
    if thread is None and connection.aim is not None:
        thread = session.thread
    elif thread is None:
        thread = session.threads.running if stepped is None or is_at_end else stepped
    # LLDB's step off a breakpoint does not change which thread a reverse command is for.
    session.selected = thread
    if resume.alone is not None and thread not in resume.alone:
        thread = min(resume.alone) if stepped is None else stepped
    return _on_thread(connection, thread, _after_libraries(connection, resume, thread, reply))


@handles(r"\?")
def _why_stopped(connection: Connection) -> str:
    return _on_thread(connection, connection.session.thread, _stopped())


@handles(r"vCont\?")
def _actions(_connection: Connection) -> str:
    return "vCont;c;C;s;S"


@handles("vCont;(.+)")
def _forwards(connection: Connection, actions: str) -> str:
    threads, stepped, resumed = connection.session.threads, None, []
    for text in actions.split(";"):
        action = _ACTION.fullmatch(text)
        if not action:
            return FAILED
        if (thread := id_in(action[2])) is not None and thread not in threads.known:
            # LLDB learns of the threads that `process` has chosen only at its next stop.
            return FAILED if connection.aim is None else _resume(connection, Resume(False))
        resumed.append(thread)
        if action[1][0] in "sS" and stepped is None:
            stepped = connection.threads.general if thread is None else thread
    named = {thread for thread in resumed if thread is not None}
    # LLDB names every thread that it resumes.
    is_all = None in resumed or (len(named) > 1 and named >= {*threads.present})
    alone = None if is_all else named
    has_signal = any(text[0] in "CS" for text in actions.split(";"))
    return _resume(connection, Resume(False, stepped, alone, has_signal))


@handles("([cs]|[CS][0-9a-fA-F]{2})(?:[:;].*)?")
def _forwards_without_threads(connection: Connection, action: str) -> str:
    threads = connection.threads
    resume = Resume(False, has_signal=action[0] in "CS")
    if action[0] in "sS" and threads.alone is None:
        resume = resume._replace(stepped=threads.general)
    elif action[0] in "sS" and threads.alone is not None:
        resume = resume._replace(stepped=threads.alone, alone={threads.alone})
    return _resume(connection, resume)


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
    return _on_thread(connection, connection.session.thread, _stopped(field="create:;"))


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
