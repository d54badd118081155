"""A client of QEMU's machine protocol."""

import json
import socket

from .command import PATIENCE, wait_until


class Qmp:
    def __init__(self, path, process):
        self._socket, self._process, self._events = socket.socket(socket.AF_UNIX), process, []
        wait_until(lambda: process.poll() is not None or self._socket.connect_ex(str(path)) == 0)
        assert process.poll() is None, process.stderr.read()
        self._socket.settimeout(PATIENCE)
        self._lines = self._socket.makefile()
        assert "QMP" in self._receive()
        self("qmp_capabilities")

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._lines.close()
        self._socket.close()

    def _receive(self):
        line = self._lines.readline()
        assert line, self._process.stderr.read()
        return json.loads(line)

    def reply_to(self, command, arguments=None):
        self._socket.sendall(
            json.dumps({"execute": command, "arguments": arguments or {}}).encode()
        )
        while "event" in (message := self._receive()):
            self._events.append(message)
        return message

    def __call__(self, command, arguments=None):
        reply = self.reply_to(command, arguments)
        assert "return" in reply, reply
        return reply["return"]

    def human(self, line):
        return self("human-monitor-command", {"command-line": line})

    def await_event(self, name):
        while (event := self._events.pop(0) if self._events else self._receive())["event"] != name:
            pass
        return event.get("data")


def served_at(path):
    return ["-qmp", f"unix:{path},server=on,wait=off"]
