"""Serves debuggers, one at a time, on a socket or on a pair of pipes."""

import ipaddress
import queue
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from backwalk.debugger.commands import Session
from backwalk.errors import ArgumentError, Error
from backwalk.text.notation import printable

from . import handlers as handlers
from .connection import HANDLERS, UNSUPPORTED, Connection, Parting
from .description import Architecture
from .guest_calls import GuestCalls
from .threads import Mentioned
from .wire import DisconnectedError, Wire

_BUSY = "another debugger is attached to this replay"
# The last debugger may be just leaving. gdb waits two seconds for a reply.
_HANDOVER_SECONDS = 1.5
# For a connection that is not being served.
_SILENCE_SECONDS = 30


def _answer(connection: Connection, calls: GuestCalls, packet: str) -> str:
    try:
        if (reply := calls.answer(packet)) is not None:
            return reply
        for pattern, handler in HANDLERS:
            if match := pattern.fullmatch(packet):
                return handler(connection, *match.groups())
    except Error as error:
        return f"E.{printable(str(error)).encode('ascii', 'replace').decode()}"
    return UNSUPPORTED


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0].lower()
        raise ArgumentError(f"cannot listen on port {port} of {host}: {cause}") from error


def exposure(host: str) -> str | None:
    """A warning, if other machines can reach a socket with this numeric address."""
    if ipaddress.ip_address(host).is_loopback:
        return None
    return "warning: whoever can reach this port can read all of the guest's memory"


def _limit_silence(client: socket.socket, seconds: int) -> None:
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))


class _Arrival(NamedTuple):
    client: socket.socket
    wire: Wire
    first_packet: str


class _Door:
    """Lets a connection in at its first packet, so that one that never speaks blocks nobody."""

    def __init__(self, listener: socket.socket, notify: Callable[[str], None]) -> None:
        self.arrivals: queue.SimpleQueue[_Arrival | None] = queue.SimpleQueue()
        self.seat = threading.Lock()
        self._notify = notify
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                client, _address = listener.accept()
                threading.Thread(target=self._greet, args=(client,), daemon=True).start()
        self.arrivals.put(None)

    def _greet(self, client: socket.socket) -> None:
        wire = Wire(client.fileno(), client.fileno())
        with suppress(DisconnectedError, OSError):
            if client.family != socket.AF_UNIX:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _limit_silence(client, _SILENCE_SECONDS)
            packet = wire.receive()
            if self.seat.acquire(timeout=_HANDOVER_SECONDS):
                _limit_silence(client, 0)
                self.arrivals.put(_Arrival(client, wire, packet))
                return
            self._notify(f"refused a connection: {_BUSY}")
            while True:
                wire.send(f"E.{_BUSY}")
                wire.receive()
        client.close()


def visitors(listener: socket.socket, notify: Callable[[str], None]) -> Iterator[tuple[Wire, str]]:
    """Each debugger with its first packet, one at a time, until the listener is shut down."""
    door = _Door(listener, notify)
    while arrival := door.arrivals.get():
        with arrival.client:
            yield arrival.wire, arrival.first_packet
        door.seat.release()


@dataclass
class Stub:
    """Serve from the main thread."""

    session: Session
    architecture: Architecture
    notify: Callable[[str], None]

    def serve_one(self, wire: Wire, first_packet: str | None = None) -> Parting:
        """Answer one debugger until it leaves."""
        thread = self.session.thread
        connection = Connection(
            wire, self.session, self.architecture, self.notify, Mentioned(thread, thread)
        )
        self.session.known_offset = None
        with suppress(DisconnectedError), closing(GuestCalls(connection)) as calls:
            if first_packet is not None:
                wire.send(_answer(connection, calls, first_packet))
            while True:
                wire.send(_answer(connection, calls, wire.receive()))
        return connection.parting

    def serve(self, listener: socket.socket) -> None:
        """Until the listener is shut down. A debugger finds the machine where the last left it."""
        for wire, first_packet in visitors(listener, self.notify):
            self.serve_one(wire, first_packet)
