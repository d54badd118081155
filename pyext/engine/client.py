"""One engine process, and its protocol. replay/engine/server/requests.c is the other end."""

import select
import socket
import struct
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from ..errors import ArgumentError, DamageError, DivergenceError, DroppedError, EngineError, Error
from ..host.installed import ENGINE
from .memory_budget import cache_megabytes

_HEADER = struct.Struct("<II")
_DIVERGED, _DAMAGED, _DROPPED = 1, 2, 4


class Request(IntEnum):
    """Each takes 64-bit numbers, and some take records after them."""

    INTERRUPT = 0  # cuts a RUN, a SEARCH or a STRIDE short; no reply
    OPEN = 1  # -> a line "name size" for each field of the CPU state
    SEEK = 2  # time
    RUN = 3  # time, limit, triggers -> time, reason, address, writer
    STATE = 4  # time -> the CPU state
    READ = 5  # time, address, size, physical -> as many bytes as are there
    WALK = 6  # time, address -> address, value and level of each entry
    DIGEST = 7  # time -> 16 bytes
    SCRAMBLE = 8  # seed
    VERIFY = 9  # interval
    EVENTS = 10  # interval, mask of kinds, start, end, whether to replay -> see event_list.h
    SURVEY = 11  # interval, idle roots -> see passes/index/survey.h
    ORIGINS = 12  # interval, births -> see passes/index/origins.h
    FOLLOW = 13  # interval -> see passes/timing/timing.h
    STRIDE = 14  # time, backwards, triggers -> as RUN
    TLB = 15  # time, and perhaps an address -> see passes/stale/loss.h
    STALE_USES = 16  # interval, most -> see passes/stale/first_uses.h
    STALE_BLAME = 17  # interval, until, suspects -> see passes/stale/blame.h
    TOUCHES = 18  # time, until -> see passes/index/touches.h
    FRAMES = 19  # time, 0, triggers -> where each watched page leads
    CANDIDATES = 20  # from, limit, most, number of frames, frames, triggers -> from and to of each
    SEARCH = 21  # from, to, whether `from` counts, number of frames, frames, triggers -> as RUN
    SNAPSHOTS = 22  # whether to keep any
    BRIDGE = 23  # as SURVEY, but from the interval's two checkpoints alone
    TRACE = 24  # time, until, rows, whether to send them, filter -> see passes/trace/trace.h
    TRACE_CANDIDATES = 25  # from, until, filter -> from and to of each
    CUT_CHECKPOINT = 26  # time -> see passes/cuts/cuts.h
    CUT_LOG = 27  # start, end -> see passes/cuts/cuts.h
    TRANSLATE = 28  # time, address, and perhaps a root table -> the physical address, if it has one
    LONG_MODE = 29  # -> whether the CPU has it
    STALE_VERDICTS = 30  # see passes/stale/verdicts.h


def sections(reply: bytes) -> list[bytes]:
    """The parts of a reply in which each follows its size."""
    parts, at = [], 0
    while at < len(reply):
        size = int.from_bytes(reply[at : at + 8], "little")
        parts.append(reply[at + 8 : at + 8 + size])
        at += 8 + size
    return parts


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
        status, size = _HEADER.unpack(_filled(channel, self.head, _HEADER.size))
        return status, _filled(channel, self.body, size)


def _filled(channel: socket.socket, parts: list[bytes], size: int) -> bytes:
    """Most often one part is all of it, and then not even a trace's megabytes are copied."""
    while lacking := size - sum(map(len, parts)):
        parts.extend(map(channel.recv, [lacking], [socket.MSG_WAITALL]))
        if not parts[-1]:
            raise ConnectionResetError
    return b"".join(parts)


class _Reaped(subprocess.Popen[bytes]):
    """Python drops a KeyboardInterrupt that comes in a finalizer, and Popen's has no work left."""

    __del__ = object.__init__


class _Process:
    """A running engine, which answers one request at a time."""

    def __init__(self, path: Path) -> None:
        cache = cache_megabytes()
        self.exit_was_reported = False
        self._exchange: _Exchange | None = None
        self._socket, theirs = socket.socketpair()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        try:
            with theirs:
                # In a session of its own, so that Ctrl-C in a terminal reaches only its client.
                self._child = subprocess.Popen(
                    [ENGINE, "play", path, str(theirs.fileno()), str(cache)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._complaints,
                    stderr=self._complaints,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise EngineError(f"cannot start {ENGINE}: {error.strerror}") from error
        try:
            self.begin(Request.OPEN, b"")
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
        self._complaints.close()

    def interrupt(self) -> None:
        if self._exchange:
            with suppress(ConnectionError):
                self._exchange.send(self._socket)
                # The kernel takes so few bytes all at once, or none of them.
                self._socket.send(_HEADER.pack(Request.INTERRUPT, 0), socket.MSG_NOSIGNAL)

    def begin(self, request: Request, payload: bytes) -> None:
        """If the process is dead, `finish` says so."""
        if self._exchange:
            self.interrupt()
            with suppress(ConnectionError):
                self._exchange.receive(self._socket)
        self._exchange = _Exchange(_HEADER.pack(request, len(payload)) + payload)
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
        self._complaints.seek(0)
        last_words = self._complaints.read().decode(errors="replace").strip().splitlines()[-1:]
        return EngineError(": ".join([f"the replay engine {ending}", *last_words]))


def _failure(status: int, payload: bytes) -> Error:
    time, detail = int.from_bytes(payload[:8], "little"), payload[8:].decode(errors="replace")
    if status in (_DIVERGED, _DAMAGED):
        return (DivergenceError if status == _DIVERGED else DamageError)(time, detail)
    if status == _DROPPED:
        return DroppedError(f"time {time} has been dropped: {detail}")
    return ArgumentError(detail)


class Engine:
    """A replay of one recording. Use it from one thread at a time.

    A request may be given up at any point, as by a KeyboardInterrupt. The next one then cuts it
    short and drops its reply.
    """

    def __init__(self, path: Path, restarts: bool = False) -> None:
        # Whether the request after one that found the process dead starts another.
        self.restarts = restarts
        self._path = path
        self._is_closed = False
        self._process = _Process(path)
        self.state_layout = self._process.state_layout

    def kill(self) -> None:
        """End the process. Unlike the other methods, this may be called from any thread."""
        self._process.kill()

    def close(self) -> None:
        self._is_closed = True
        self._process.close()

    def ask(
        self, request: Request, *numbers: int, records: bytes = b"", stop_on: int | None = None
    ) -> bytes:
        """Send a request, and return its reply. Input on the descriptor `stop_on` interrupts it."""
        self.begin(request, *numbers, records=records)
        return self.finish(stop_on)

    def begin(self, request: Request, *numbers: int, records: bytes = b"") -> None:
        """The first half of `ask`, after which the engine works while the caller goes on."""
        if self._is_closed:
            raise EngineError("the replay is closed")
        if self.restarts and self._process.exit_was_reported:
            self._process.close()
            self._process = _Process(self._path)
        self._process.begin(request, struct.pack(f"<{len(numbers)}Q", *numbers) + records)

    def finish(self, stop_on: int | None = None) -> bytes:
        return self._process.finish(stop_on)

    def abandon(self) -> None:
        """Tell the engine that nobody waits for the request that was begun, if there is one."""
        if not self._is_closed and not self._process.exit_was_reported:
            self._process.interrupt()
