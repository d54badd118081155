"""Negotiation and goodbye (GDB manual, E.4)."""

from ..connection import FAILED, HEX, OK, Connection, Parting, handles, part_of
from ..description import Architecture, target_xml
from ..wire import LARGEST_PACKET, DisconnectedError

# QStartNoAckMode is not offered. While gdb waits for an acknowledgement, it skips the replies to a
# monitor command that it gave up at Ctrl-C. Without one, it would take them for later answers.
_FEATURES = (
    f"PacketSize={LARGEST_PACKET:x};qXfer:features:read+;"
    "ReverseStep+;ReverseContinue+;swbreak+;hwbreak+;vContSupported+;ConditionalBreakpoints+;"
    "qXfer:siginfo:read+;qXfer:siginfo:write+"
)


@handles("qSupported:?(.*)")
def _supported(connection: Connection, offered: str) -> str:
    connection.features = set(offered.split(";"))
    threads = ";qXfer:threads:read+" * connection.session.may_have_threads
    # LLDB would take a program in that list for the kernel, so its script loads the files.
    libraries = ";qXfer:libraries:read+;qXfer:libraries-svr4:read+" * connection.is_gdb
    return _FEATURES + threads + libraries


@handles("QStartNoAckMode")
def _no_acknowledgements(connection: Connection) -> str:
    connection.wire.acknowledging = False
    return OK


@handles(f"qXfer:features:read:([^:]*):{HEX},{HEX}")
def _description(connection: Connection, annex: str, offset: str, length: str) -> str:
    if annex != "target.xml":
        return FAILED
    return part_of(
        target_xml(connection.architecture, connection.imitates_qemu and connection.is_gdb),
        offset,
        length,
    )


def _always(pattern: str, reply: str) -> None:
    handles(pattern)(lambda _connection: reply)


_always("qSymbol:.*", OK)
# Attached, so that quitting the debugger detaches and kills nothing.
_always("qAttached.*", "1")
_always(r"qqemu\.Supported", "sstepbits;sstep;PhyMemMode")


@handles("qHostInfo")
def _host(connection: Connection) -> str:
    """Only LLDB asks. With no operating system, it would refuse to call functions."""
    connection.is_lldb = True
    wide = connection.architecture is Architecture.X86_64
    # For Linux, an LLDB without our script would wait for a loader to place the kernel's symbols.
    system = "none" if connection.imitates_qemu else "linux"
    triple = f"{'x86_64' if wide else 'i386'}-unknown-{system}"
    return f"triple:{triple.encode().hex()};ptrsize:{8 if wide else 4};endian:little;"


@handles("(D|vKill).*")
def _goodbye(connection: Connection, how: str) -> str:
    connection.parting = Parting.DETACH if how == "D" else Parting.KILL
    connection.wire.send(OK)
    if connection.wire.acknowledging:
        connection.wire.poll(seconds=1)  # gdb complains if it cannot send its acknowledgement
    raise DisconnectedError


@handles("k")
def _kill(connection: Connection) -> str:
    connection.parting = Parting.KILL
    raise DisconnectedError
