"""The list of shared libraries (GDB manual, E.4)."""

from backwalk.engine.protocol import StopReason

from ..connection import HEX, Connection, handles, part_of
from ..long_commands import keeping_alive


def _update(connection: Connection) -> None:
    """gdb forgets its breakpoints in a library that goes, and does not remove them."""
    libraries = connection.libraries
    before, now = libraries.known or [], libraries.wanted(connection.session)
    libraries.known = now
    for gone in (file for file in before if file not in now):
        for key, triggers in list(connection.triggers.items()):
            address = triggers[0].address
            stays = any(file.name == gone.name and file.holds(address) for file in now)
            if triggers[0].reason is StopReason.BREAKPOINT and gone.holds(address) and not stays:
                del connection.triggers[key]


@handles(f"qXfer:libraries(-svr4)?:read:[^:]*:{HEX},{HEX}")
def _library_list(connection: Connection, svr4: str | None, offset: str, length: str) -> str:
    libraries = connection.libraries
    # It may have to search the recording for modules, and to link them.
    with keeping_alive(connection.wire):
        if not int(offset, 16):
            _update(connection)
        return part_of(libraries.as_svr4_xml() if svr4 else libraries.as_xml(), offset, length)
