"""One engine process, and the exchange of messages with it."""

import os
import select
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..encryption import keyring
from ..encryption.keys import handed_to_engine
from ..errors import ArgumentError, DamageError, DivergenceError, DroppedError, EngineError, Error
from ..host.installed import ENGINE
from .memory_budget import cache_megabytes
from .protocol import HEADER, Request, Status


def exit_description(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


@dataclass(slots=True)
class _Exchange:
    """A request and its reply, as far as they have got.

    A KeyboardInterrupt can come between any two bytecodes. So each transfer and the note of it are
    one call, `list.extend(map(...))`, and the exchange can always be taken up where it was left.
    """

    message: bytes
    sent: list[int] = field(default_factory=list)
    head: list[bytes] = field(default_factory=list)
    body: list[bytes] = field(default_factory=list)

    def send(self, channel: socket.socket) -> None:
        while rest := memoryview(self.message)[sum(self.sent) :]:
            self.sent.extend(map(channel.send, [rest], [socket.MSG_NOSIGNAL]))

    def receive(self, channel: socket.socket) -> tuple[int, bytes]:
        status, size = HEADER.unpack(_filled(channel, self.head, HEADER.size))
        return status, _filled(channel, self.body, size)


def _filled(channel: socket.socket, parts: list[bytes], size: int) -> bytes:
    """Receive until `parts` holds `size` bytes. Usually one part has all, and is not copied."""
    while lacking := size - sum(map(len, parts)):
        parts.extend(map(channel.recv, [lacking], [socket.MSG_WAITALL]))
        if not parts[-1]:
            raise ConnectionResetError
    return b"".join(parts)


class _Reaped(subprocess.Popen[bytes]):
    """Python drops a KeyboardInterrupt that comes in a finalizer, and Popen's has no work left."""

    __del__ = object.__init__


class EngineProcess:
    """A running engine, which answers one request at a time."""

    def __init__(self, path: Path) -> None:
        cache = cache_megabytes()
        self.exit_was_reported = False
        self._exchange: _Exchange | None = None
        self._socket, theirs = socket.socketpair()
        self._output = os.fdopen(os.memfd_create("engine-output"), "w+b")
        try:
            with theirs, handed_to_engine(keyring.key_of(path)) as handover:
                task = ["play", str(path.resolve()), str(theirs.fileno()), str(cache)]
                # In a session of its own, so that Ctrl-C in a terminal reaches only its client.
                # Its sandbox allows one exact path, which must have no symbolic link in it.
                self._child = subprocess.Popen(
                    [ENGINE, *handover.arguments, *task],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno(), *handover.descriptors],
                    start_new_session=True,
                )
        except OSError as error:
            raise EngineError(f"cannot start {ENGINE}: {error.strerror}") from error
        try:
            self.begin(Request.OPEN.message(()))
            self.state_layout = self.finish().decode()
        except BaseException:
            self.close()
            raise

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._child.__class__ = _Reaped
        self._socket.close()
        self._output.close()

    def interrupt(self) -> None:
        if self._exchange:
            with suppress(ConnectionError):
                self._exchange.send(self._socket)
                # The kernel takes so few bytes all at once, or none of them.
                self._socket.send(Request.INTERRUPT.message(()), socket.MSG_NOSIGNAL)

    def begin(self, message: bytes) -> None:
        """If the process is dead, `finish` says so."""
        if self._exchange:
            self.interrupt()
            with suppress(ConnectionError):
                self._exchange.receive(self._socket)
        self._exchange = _Exchange(message)
        with suppress(ConnectionError):
            self._exchange.send(self._socket)

    def finish(self, stop_on: int | None = None) -> bytes:
        assert self._exchange
        if stop_on is not None:
            waiting = select.poll()
            waiting.register(self._socket, select.POLLIN)
            waiting.register(stop_on, select.POLLIN)
            if stop_on in dict(waiting.poll()):
                self.interrupt()
        try:
            status, payload = self._exchange.receive(self._socket)
        except ConnectionError as error:
            raise self._exit_error() from error
        self._exchange = None
        if status:
            raise _failure(status, payload)
        return payload

    def _exit_error(self) -> EngineError:
        ending = exit_description(self._child.wait())
        self.exit_was_reported = True
        self._output.seek(0)
        last_line = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        return EngineError(": ".join([f"the replay engine {ending}", *last_line]))


def _failure(status: int, payload: bytes) -> Error:
    time, detail = int.from_bytes(payload[:8], "little"), payload[8:].decode(errors="replace")
    if status in (Status.DIVERGED, Status.DAMAGED):
        return (DivergenceError if status == Status.DIVERGED else DamageError)(time, detail)
    if status == Status.DROPPED:
        return DroppedError(f"time {time} has been dropped: {detail}")
    return ArgumentError(detail)
