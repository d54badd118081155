"""What the shell adds to a debugger's session, and the table of its own commands."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...analysis.calling.copy import MachineCopy
from ...triggers import Trigger
from ..commands import Command, Session
from ..commands.table import Position

OWN_COMMANDS: list[Command] = []
# Other names for commands, as fingers that know gdb type them.
ALIASES = {"stale": "tlb stale", "info cpus": "cpus"}


@dataclass
class ShellSession(Session):
    # By their numbers.
    triggers: dict[int, Trigger] = field(default_factory=dict)
    triggers_made: int = 0
    ended: bool = False
    may_write_files: bool = True
    _copy: MachineCopy | None = None
    _copied_at: Position | None = None

    def copy_for_call(self) -> MachineCopy:
        if not self._copy:
            self._copy = self.machine.copy(self.cpu)
        elif not self.keeps_copy or self._copied_at != self.position:
            self._copy.renew(self.cpu)
        self._copied_at = self.position
        return self._copy


def command(
    name: str, parameters: str = "", example: str = "", aliases: str = ""
) -> Callable[[Callable[..., str]], Callable[..., str]]:
    """Like the debugger's decorator. `aliases` are separated by commas."""

    def register(run: Callable[..., str]) -> Callable[..., str]:
        if aliases:
            ALIASES.update(dict.fromkeys(aliases.split(", "), name))
            run.__doc__ = f"{str(run.__doc__).rstrip()}\n\n    Also: {aliases}"
        OWN_COMMANDS.append(Command(name, parameters, example, run))
        return run

    return register


@contextmanager
def interruption() -> Iterator[int]:
    """A descriptor that Ctrl-C makes readable, so that a run stops where it has got to."""
    readable, writable = os.pipe()
    before = signal.signal(signal.SIGINT, lambda *_: os.write(writable, b"!"))
    try:
        yield readable
    finally:
        signal.signal(signal.SIGINT, before)
        os.close(readable)
        os.close(writable)
