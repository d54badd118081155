"""A program in a pseudo-terminal, and the screen that a terminal would show of it."""

import fcntl
import os
import pty
import select
import struct
import termios
import time
from contextlib import contextmanager
from pathlib import Path

import pyte

from .command import PATIENCE, running

COLUMNS, ROWS = 110, 30


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process
        self.screen = pyte.Screen(COLUMNS, ROWS)
        # A terminal answers when it is asked where its cursor is.
        self.screen.write_process_input = self.type
        self._stream = pyte.ByteStream(self.screen)

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    def wait_until_deep_in_a_command(self):
        """Ctrl-C is a signal once the prompt lets go of the terminal, but the prompt still has a
        handler of its own for a moment. Work done, unlike time passed, shows that it is gone."""
        self.wait_until(lambda: termios.tcgetattr(self.descriptor)[3] & termios.ISIG)
        enough = self._seconds_worked() + 0.2
        self.wait_until(lambda: self._seconds_worked() > enough)

    def _seconds_worked(self):
        stat = Path(f"/proc/{self.process.pid}/stat").read_text()
        user, system = stat.rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines)
            if select.select([self.descriptor], [], [], 0.05)[0]:
                self._stream.feed(os.read(self.descriptor, 1 << 16))

    def wait_for(self, text, row=None):
        self.wait_until(lambda: text in ("\n".join(self.lines) if row is None else self.lines[row]))

    def wait_for_input(self, text):
        self.wait_until(lambda: self.lines[self.screen.cursor.y] == text)


@contextmanager
def in_terminal(*command, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    try:
        with running(
            *command,
            **streams,
            env={**os.environ, "TERM": "xterm", **variables},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        ) as process:
            yield Terminal(ours, process)
    finally:
        os.close(ours)
        os.close(theirs)
