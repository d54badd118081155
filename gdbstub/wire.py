"""Packets on a byte stream: framing, checksums and acknowledgements (GDB manual, E.1)."""

import os
import re
import select

LARGEST_PACKET = 0x10000
_PACKET = re.compile(rb"\$([^$#]*)#(..)", re.DOTALL)
_INTERRUPT = b"\x03"


class DisconnectedError(Exception):
    """The debugger is gone, or has said goodbye."""


def _checksum(data: bytes) -> bytes:
    return b"%02x" % (sum(data) % 256)


class Wire:
    def __init__(self, input_fd: int, output_fd: int) -> None:
        self.input_fd = input_fd
        self.acknowledging = True
        # A Ctrl-C has come, and no stop has answered it yet (GDB manual, E.9).
        self.interrupted = False
        self._output_fd = output_fd
        self._inbox = b""
        self._last_sent = b""

    @property
    def packet_waiting(self) -> bool:
        return bool(_PACKET.search(self._inbox))

    def poll(self, seconds: float = 0) -> None:
        """Take in what has arrived, up to the next whole packet."""
        self._skip_to_packet()
        if not self.packet_waiting and select.select([self.input_fd], [], [], seconds)[0]:
            self._read_more()

    def receive(self) -> str:
        """Wait for a packet with a good checksum. Whatever else arrives is dropped."""
        while True:
            self._skip_to_packet()
            match = _PACKET.match(self._inbox)
            if not match:
                self._read_more()
                continue
            self._inbox = self._inbox[match.end() :]
            if len(match[1]) > LARGEST_PACKET:
                self._refuse_size()
            sound = _checksum(match[1]) == match[2].lower()
            if self.acknowledging:
                self._write(b"+" if sound else b"-")
            if sound:
                return match[1].decode("latin-1")

    def send(self, packet: str) -> None:
        data = re.sub(rb"[$#}*]", lambda m: bytes([0x7D, m[0][0] ^ 0x20]), packet.encode("latin-1"))
        self._last_sent = b"$" + data + b"#" + _checksum(data)
        self._write(self._last_sent)

    def fidget(self) -> None:
        """Send a byte that is no packet. gdb passes over it, and begins its timeout anew."""
        self._write(b"\n")

    def _skip_to_packet(self) -> None:
        whole = _PACKET.search(self._inbox)
        start = whole.start() if whole else self._inbox.rfind(b"$")
        between = self._inbox if start < 0 else self._inbox[:start]
        self._inbox = self._inbox[len(between) :]
        self.interrupted |= _INTERRUPT in between
        if self.acknowledging and between.endswith(b"-"):
            self._write(self._last_sent)

    def _refuse_size(self) -> None:
        self.send(f"E.a packet has at most {LARGEST_PACKET} bytes")
        raise DisconnectedError

    def _read_more(self) -> None:
        if len(self._inbox) > LARGEST_PACKET + len("$#00"):
            self._refuse_size()
        try:
            received = os.read(self.input_fd, LARGEST_PACKET)
        except OSError as error:
            raise DisconnectedError from error
        if not received:
            raise DisconnectedError
        self._inbox += received
        self._skip_to_packet()

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._output_fd, data) :]
        except OSError as error:
            raise DisconnectedError from error
