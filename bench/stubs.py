"""Times the packets of a gdb stub, QEMU's or Backwalk's, with no debugger in between."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from measuring import TIMEOUT_SECONDS


class Stub:
    def __init__(self, port: int, pid: int) -> None:
        self.pid = pid
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                self._socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
                break
            except ConnectionRefusedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def seconds_for(self, packet: str, expected: bytes = b"T05") -> float:
        started, reply = time.perf_counter(), b""
        self._socket.sendall(f"${packet}#{sum(packet.encode()) % 256:02x}".encode())
        while reply[-3:-2] != b"#":
            reply += self._socket.recv(4096) or sys.exit(f"the stub hung up on {packet}")
        self._socket.sendall(b"+")
        if expected not in reply:
            sys.exit(f"the stub answered {packet} with {reply!r}")
        return time.perf_counter() - started

    def seconds_to_reach(self, point: str, resume: str, expected: bytes = b"T05") -> float:
        """`point` is a breakpoint or a watchpoint, as in a Z packet."""
        self.seconds_for(f"Z{point}", b"OK")
        seconds = self.seconds_for(resume, expected)
        self.seconds_for(f"z{point}", b"OK")
        return seconds


@contextmanager
def stub_of(*command: str) -> Iterator[Stub]:
    """PORT in the command stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.replace("PORT", str(port)) for word in command]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield Stub(port, process.pid)
        finally:
            process.kill()
