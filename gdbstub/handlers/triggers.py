"""Breakpoints with their conditions, and watchpoints (GDB manual, E.2)."""

import re

from backwalk.engine.conditions import Condition
from backwalk.engine.protocol import StopReason
from backwalk.triggers import Trigger

from ..connection import HEX, OK, Connection, handles

SOFTWARE = 0
_REASONS = {
    SOFTWARE: StopReason.BREAKPOINT,
    1: StopReason.BREAKPOINT,
    2: StopReason.WRITE,
    3: StopReason.READ,
    4: StopReason.ACCESS,
}


def _conditions(connection: Connection, options: str) -> list[Condition | None]:
    """One for each of the debugger's breakpoints at the address. Any of them stops the run."""
    names = tuple(register.source for register in connection.registers)
    codes = re.findall(r"X[0-9a-fA-F]+,((?:[0-9a-fA-F]{2})*)", options.partition(";cmds:")[0])
    return [Condition(bytes.fromhex(code), names) for code in codes] or [None]


@handles(f"Z([0-4]),{HEX},{HEX}(;.*)?")
def _insert(connection: Connection, kind: str, address: str, length: str, options: str) -> str:
    key = int(kind), int(address, 16), int(length, 16)
    reason = _REASONS[key[0]]
    if reason is StopReason.BREAKPOINT:
        conditions = _conditions(connection, options or "")
        connection.triggers[key] = [Trigger(reason, key[1], condition=one) for one in conditions]
    else:
        connection.triggers[key] = [Trigger(reason, *key[1:], physical=connection.physical_memory)]
    return OK


@handles(f"z([0-4]),{HEX},{HEX}")
def _remove(connection: Connection, kind: str, address: str, length: str) -> str:
    removed = connection.triggers.pop((int(kind), int(address, 16), int(length, 16)), [])
    machine, threads = connection.machine, connection.session.threads
    if _REASONS[int(kind)] is StopReason.BREAKPOINT and any(
        threads.view(thread).regs.pc == int(address, 16) for thread in threads.present
    ):
        earlier = connection.lifted.get(machine.time, {})
        connection.lifted = {machine.time: earlier | {int(address, 16): removed}}
    return OK


@handles("qWatchpointSupportInfo:?")
def _watchpoint_count(_connection: Connection) -> str:
    """LLDB wants a number. There is no limit."""
    return "num:4096;"
