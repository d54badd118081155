"""One engine process, and its protocol. replay/engine/play/requests.c is the other end."""

import select
import socket
import struct
import subprocess
import tempfile
from enum import IntEnum
from pathlib import Path

from ..errors import ArgumentError, DamageError, DivergenceError, DroppedError, EngineError
from ..installed import ENGINE
from .cache import cache_megabytes

_HEADER = struct.Struct("<II")
_DIVERGED, _DAMAGED, _DROPPED = 1, 2, 4


class Request(IntEnum):
    """Each takes 64-bit numbers, and some take records after them."""

    INTERRUPT = 0  # cuts a RUN, a SEARCH or a STRIDE short; no reply
    OPEN = 1  # -> a line "name size" for each field of the CPU state
    SEEK = 2  # time
    RUN = 3  # time, limit, triggers -> time, reason, address
    STATE = 4  # time -> the CPU state
    READ = 5  # time, address, size, physical -> as many bytes as are there
    WALK = 6  # time, address -> address, value and level of each entry
    DIGEST = 7  # time -> 16 bytes
    SCRAMBLE = 8  # seed
    VERIFY = 9  # interval
    EVENTS = 10  # interval, mask of kinds, start, end -> time, kind, rip, address, value, size
    SURVEY = 11  # interval, idle roots -> see index/survey.h
    ORIGINS = 12  # interval, births -> see index/origins.h
    FOLLOW = 13  # interval -> see follow/follower.h
    STRIDE = 14  # time, backwards, triggers -> as RUN
    TLB = 15  # time, and perhaps an address -> see stale/loss.h
    STALE_USES = 16  # interval, most -> see stale/uses.h
    STALE_BLAME = 17  # interval, until, suspects -> see stale/blame.h
    TOUCHES = 18  # time, until -> see index/touches.h
    FRAMES = 19  # time, 0, triggers -> where each watched page leads
    CANDIDATES = 20  # from, limit, most, number of frames, frames, triggers -> from and to of each
    SEARCH = 21  # from, to, whether `from` counts, number of frames, frames, triggers -> as RUN
    SNAPSHOTS = 22  # whether to keep any
    BRIDGE = 23  # as SURVEY, but from the interval's two checkpoints alone
    TRACE = 24  # time, until, rows, whether to send them, filter -> see trace/trace.h
    TRACE_CANDIDATES = 25  # from, until, filter -> from and to of each
    CUT_CHECKPOINT = 26  # time -> see play/cuts.h
    CUT_LOG = 27  # start, end -> see play/cuts.h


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


class Engine:
    """A replay of one recording. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        # Whether the request after one that found the process dead starts another.
        self.restarts = False
        self._path = path
        self._start()

    def _start(self) -> None:
        path, cache = self._path, cache_megabytes()
        self._is_mourned = False
        self._socket, theirs = socket.socketpair()
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        self._head: list[bytes] = []
        self._body: list[bytes] = []
        self._reply_owed = False
        try:
            with theirs:
                # In a session of its own, so that Ctrl-C in a terminal reaches only its client.
                self._process = subprocess.Popen(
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
            self.state_layout = self.ask(Request.OPEN).decode()
        except BaseException:
            self.close()
            raise

    def kill(self) -> None:
        """End the process. Unlike the other methods, this may be called from any thread."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._socket.close()
        self._complaints.close()

    def ask(
        self, request: Request, *numbers: int, records: bytes = b"", stop_on: int | None = None
    ) -> bytes:
        """Send a request, and return its reply. Input on the descriptor `stop_on` interrupts it."""
        if self.restarts and self._is_mourned and not self._complaints.closed:
            self.close()
            self._start()
        if self._complaints.closed:
            raise EngineError("the replay is closed")
        try:
            if self._reply_owed:  # a KeyboardInterrupt cut the last wait short
                self._send(Request.INTERRUPT)
                self._receive()
            self._send(request, struct.pack(f"<{len(numbers)}Q", *numbers) + records)
            self._reply_owed = True
            if stop_on is not None:
                ready, _, _ = select.select([self._socket.fileno(), stop_on], [], [])
                if stop_on in ready:
                    self._send(Request.INTERRUPT)
            status, payload = self._receive()
        except ConnectionError as error:
            raise self._obituary() from error
        if not status:
            return payload
        time, detail = int.from_bytes(payload[:8], "little"), payload[8:].decode(errors="replace")
        if status in (_DIVERGED, _DAMAGED):
            raise (DivergenceError if status == _DIVERGED else DamageError)(time, detail)
        if status == _DROPPED:
            raise DroppedError(f"time {time} has been dropped: {detail}")
        raise ArgumentError(detail)

    def _send(self, request: Request, payload: bytes = b"") -> None:
        self._socket.sendall(_HEADER.pack(request, len(payload)) + payload, socket.MSG_NOSIGNAL)

    def _filled(self, parts: list[bytes], size: int) -> bytes:
        """Most often one part is all of it, and then not even a trace's megabytes are copied."""
        while lacking := size - sum(map(len, parts)):
            # In one call, so that a KeyboardInterrupt cannot come between receiving and keeping.
            parts.extend(map(self._socket.recv, [lacking], [socket.MSG_WAITALL]))
            if not parts[-1]:
                raise ConnectionResetError
        return b"".join(parts)

    def _receive(self) -> tuple[int, bytes]:
        status, size = _HEADER.unpack(self._filled(self._head, _HEADER.size))
        payload = self._filled(self._body, size)
        self._head, self._body, self._reply_owed = [], [], False
        return status, payload

    def _obituary(self) -> EngineError:
        ending = exit_description(self._process.wait())
        self._is_mourned = True
        self._complaints.seek(0)
        last_words = self._complaints.read().decode(errors="replace").strip().splitlines()[-1:]
        return EngineError(": ".join([f"the replay engine {ending}", *last_words]))
