"""Lets gdb call the guest's functions. gdb_script.py sources it, in gdb's own Python.

gdbstub/guest_calls.py is the other end.
"""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import gdb

# gdb has no event for the end of a command, so these get hooks.
_EVALUATING = ("print", "call", "output", "printf", "x", "display")


class BackwalkCalls:
    def __init__(self) -> None:
        self._has_copy = self._is_loading = False
        self._depth = 0
        # The user's setting of scheduler-locking, during a call.
        self._locking = ""
        self._allocator = Path(os.fsdecode(bytes.fromhex(self._send("qbackwalk.allocator"))))

    def _quietly(self, line: str) -> str:
        return gdb.execute(line, to_string=True) or ""

    def _send(self, packet: str) -> str:
        reply = re.search(r'received: "(.*)"', self._quietly(f"maintenance packet {packet}"))
        return reply[1] if reply else ""

    def load_allocator(self, _event: object = None) -> None:
        """Again after each `symbol-file`, which drops it."""
        path = self._allocator.resolve()
        is_loaded = any(one.filename == str(path) for one in gdb.objfiles())
        if not self._is_loading and not is_loaded and path.is_file():
            self._is_loading = True
            try:
                self._quietly(f"with confirm off -- add-symbol-file {shlex.quote(str(path))}")
            finally:
                self._is_loading = False

    def on_call(self, event: object) -> None:
        """Calls nest, since gdb calls malloc while it prepares another."""
        if isinstance(event, gdb.InferiorCallPostEvent):
            self._depth -= 1
            if not self._depth:
                self._restore_locking()
            return
        self._send("Qbackwalk.call")
        self._depth, self._has_copy = self._depth + 1, True
        self._locking = self._locking or str(gdb.parameter("scheduler-locking"))
        # Until the command ends, since gdb needs it to restore the siginfo too.
        self._quietly("set may-write-memory on")
        # Otherwise gdb would first step another thread off its breakpoint.
        self._quietly("set scheduler-locking on")

    def _restore_locking(self) -> None:
        locking, self._locking = self._locking, ""
        if locking:
            self._quietly(f"set scheduler-locking {locking}")

    def end_command(self, _event: object = None) -> None:
        """No event follows a call that gdb has failed to prepare."""
        if self._has_copy:
            self._depth, self._has_copy = 0, False
            with suppress(gdb.error):  # the target is running, or gone
                self._restore_locking()
                self._quietly("set may-write-memory off")
                self._send("Qbackwalk.done")

    def install(self) -> None:
        self._quietly("set unwindonsignal on")
        self.load_allocator()
        gdb.events.new_objfile.connect(self.load_allocator)
        gdb.events.inferior_call.connect(self.on_call)
        gdb.events.before_prompt.connect(self.end_command)
        ending = "python backwalk_calls.end_command()"
        for hook in (f"{when}-{name}" for name in _EVALUATING for when in ("hook", "hookpost")):
            self._quietly(f"define {hook}\n{ending}\nend")


backwalk_calls = BackwalkCalls()
backwalk_calls.install()
