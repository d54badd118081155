"""`monitor` commands (GDB manual, qRcmd). None of them names a file or starts a program."""

from backwalk.debugger.commands import execute
from backwalk.errors import Error

from ..connection import OK, Connection, handles
from ..long_commands import Cancelled, attended
from . import front_end

_STALE_HINT = (
    "hint: gdb shows the old state until you run "
    "`maintenance flush register-cache` and `maintenance flush dcache`"
)


def _output(connection: Connection, line: str) -> str:
    if line.startswith("front-end "):
        return front_end.answer(connection, line.removeprefix("front-end "))
    before = connection.machine.time
    output = execute(connection.session, line)
    return output if connection.machine.time == before else f"{output}\n{_STALE_HINT}"


@handles("qRcmd,((?:[0-9a-fA-F]{2})*)")
def _monitor(connection: Connection, line: str) -> str:
    # An error reply would make gdb print "Protocol error" under the message.
    try:
        with attended(connection.wire):
            output = _output(connection, bytes.fromhex(line).decode(errors="replace"))
    except Error as error:
        output = f"error: {error}"
    except Cancelled:
        output = "error: interrupted"
    connection.print(output)
    return OK
