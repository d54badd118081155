"""Running in both directions, and stop replies (GDB manual, E.3)."""

from backwalk.debugger.front_end import KERNEL_MOVED
from backwalk.engine.protocol import StopReason
from backwalk.errors import Error
from backwalk.symbols import isolation
from backwalk.triggers import Stop, Trigger

from ..connection import OK, THREAD, Connection, handles
from .triggers import SOFTWARE

_NO_SIGNAL, _SIGINT, _SIGTRAP = 0, 2, 5
_WATCH_FIELDS = {StopReason.WRITE: "watch", StopReason.READ: "rwatch", StopReason.ACCESS: "awatch"}
# QEMU's flags for single steps.
_STEP_ENABLE, _STEP_NO_IRQ, _STEP_NO_TIMER = 1, 2, 4


def _stopped(signal: int = _SIGTRAP, field: str = "") -> str:
    return f"T{signal:02x}{field}thread:{THREAD};"


def _for_lldb(why: str) -> str:
    """SIGINT stops LLDB whatever it was doing, and is no crash that would end a batch run."""
    return _stopped(_SIGINT, f"description:{why.encode().hex()};")


def _at_edge(connection: Connection, backwards: bool) -> str:
    if connection.is_lldb:
        recording = connection.session.recording
        edge = {recording.end: ", the end", recording.start: ", the start"}
        now = connection.machine.time
        return _for_lldb(f"time {now}" + (f"{edge[now]} of the recording" if now in edge else ""))
    return _stopped(field=f"replaylog:{'begin' if backwards else 'end'};")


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


def _step(connection: Connection, backwards: bool) -> Stop:
    machine = connection.machine
    triggers = connection.all_triggers
    if connection.session.enter_handlers:
        watches = [trigger for trigger in triggers if trigger.reason in _WATCH_FIELDS]
        return machine.run(machine.time + (-1 if backwards else 1), watches)
    # A handler on the way may run the very instruction that the debugger is stepping off.
    triggers += connection.lifted.get(machine.time, [])
    return machine.stride(backwards, triggers, stop_on=connection.wire.input_fd)


def _move(connection: Connection, limit: int, backwards: bool, one_step: bool) -> str:
    machine = connection.machine
    if not one_step:
        stop = machine.run(limit, connection.all_triggers, stop_on=connection.wire.input_fd)
        at_edge = stop.reason is StopReason.LIMIT
    else:
        stop = _step(connection, backwards)
        if at_edge := backwards and machine.time < limit:
            machine.seek(limit)
    return _at_edge(connection, backwards) if at_edge else _report(connection, stop)


def _resume(connection: Connection, *, backwards: bool, one_step: bool) -> str:
    recording = connection.session.recording
    try:
        limit = recording.start if backwards else recording.end
        if connection.aim is not None:
            backwards = True
            limit = min(max(connection.aim, recording.start), connection.machine.time)
        if connection.machine.time == limit:
            return _at_edge(connection, backwards)
        # LLDB takes any stop for the answer to its Ctrl-C, so one from before this packet is spent.
        connection.wire.interrupted &= not connection.is_lldb
        connection.wire.poll()
        if connection.wire.interrupted:
            return _interrupted(connection)
        # After the limit was chosen, so that no kernel starts unseen before it.
        if not one_step and _has_misplaced_triggers(connection):
            return _halted(connection, KERNEL_MOVED)
        return _move(connection, limit, backwards, one_step)
    except Error as error:
        if connection.is_lldb:
            return _for_lldb(str(error))
        connection.print(f"backwalk: {error}")
        # The one reply that ends every command of gdb's, even one that would step again.
        return _at_edge(connection, backwards)
    finally:
        connection.lifted.clear()


@handles(r"\?")
def _why_stopped(_connection: Connection) -> str:
    return _stopped()


@handles(r"vCont\?")
def _actions(_connection: Connection) -> str:
    return "vCont;c;C;s;S"


@handles("(?:vCont;)?([cs]|[CS][0-9a-fA-F]{2})(?:[:;].*)?")
def _forwards(connection: Connection, action: str) -> str:
    return _resume(connection, backwards=False, one_step=action[0] in "sS")


@handles("b([cs])")
def _backwards(connection: Connection, action: str) -> str:
    return _resume(connection, backwards=True, one_step=action == "s")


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
