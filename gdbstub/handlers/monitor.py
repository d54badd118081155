"""`monitor` commands (GDB manual, qRcmd). Over a port, none of them touches a file."""

from backwalk.debugger.commands import execute
from backwalk.errors import Error

from .. import qemu_monitor
from ..connection import OK, Connection, handles
from ..long_commands import Cancelled, attended
from . import front_end

_FRONT_END = "front-end "
_QEMU_MONITOR = qemu_monitor.QemuMonitor()
_STALE_HINT = (
    "hint: gdb shows the old state until you run "
    "`maintenance flush register-cache` and `maintenance flush dcache`"
)


def _output(connection: Connection, line: str) -> str:
    if line.startswith(_FRONT_END):
        return front_end.answer(connection, line.removeprefix(_FRONT_END))
    if (output := _QEMU_MONITOR.answer(connection.session, line)) is not None:
        return output
    is_overview = line.split() in ([], ["help"])
    return execute(connection.session, line) + f"\n{qemu_monitor.HELP}" * is_overview


@handles("qRcmd,((?:[0-9a-fA-F]{2})*)")
def _monitor(connection: Connection, line: str) -> str:
    # An error reply would make gdb print "Protocol error" under the message.
    text, before = bytes.fromhex(line).decode(errors="replace"), connection.machine.time
    try:
        output = attended(connection.wire, lambda: _output(connection, text))
    except Error as error:
        output = f"error: {error}"
    except Cancelled:
        output = "error: interrupted"
    if connection.machine.time != before and not text.startswith(_FRONT_END):
        output += f"\n{_STALE_HINT}"
    connection.print(output)
    return OK
