"""A client of the remote protocol that sends whatever it is told to."""

import re
import socket

from .command import PATIENCE


class Client:
    """Packets are strings of Latin-1."""

    def __init__(self, address):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.printed = b""
        self._inbox = b""

    def send(self, packet):
        data = packet.encode("latin-1")
        self.socket.sendall(b"$%b#%02x" % (data, sum(data) % 256))

    def receive(self):
        """The next packet, which must be well-formed. Raises ConnectionError if the stub left."""
        while not (found := re.fullmatch(rb"[+]*\$([^$#]*)#(..)(.*)", self._inbox, re.DOTALL)):
            assert re.match(rb"[+]*(\$|$)", self._inbox)
            if not (more := self.socket.recv(1 << 16)):
                raise ConnectionResetError
            self._inbox += more
        assert int(found[2], 16) == sum(found[1]) % 256
        self._inbox = found[3]
        return found[1].decode("latin-1")

    def ask(self, packet):
        """The reply. What the stub prints before it is left in `printed`."""
        self.send(packet)
        self.printed = b""
        while re.fullmatch("O[0-9a-f]*", reply := self.receive()):
            self.printed += bytes.fromhex(reply[1:])
        return reply

    def monitor(self, line):
        assert self.ask(f"qRcmd,{line.encode().hex()}") == "OK"
        return self.printed.decode()
