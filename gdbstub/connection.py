"""One debugger's connection, and the table that maps its packets to handlers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from backwalk.debugger.commands import Session
from backwalk.machine import Machine
from backwalk.triggers import Trigger

from .description import Architecture
from .wire import Wire

THREAD = "1"
OK = "OK"
UNSUPPORTED = ""
FAILED = "E01"
HEX = "([0-9a-fA-F]{1,16})"


@dataclass
class Connection:
    wire: Wire
    session: Session
    architecture: Architecture
    # Shows a message where the stub runs, for what the protocol cannot carry.
    notify: Callable[[str], None]
    features: set[str] = field(default_factory=set)
    # By the type of their Z packet, address and length.
    triggers: dict[tuple[int, int, int], list[Trigger]] = field(default_factory=dict)
    # Breakpoints that the debugger took out to step off them, by the time at which it did.
    lifted: dict[int, list[Trigger]] = field(default_factory=dict)
    physical_memory: bool = False
    is_lldb: bool = False
    # LLDB has no packet to go backwards. While this is a time, its resumes go back towards it.
    aim: int | None = None

    @property
    def machine(self) -> Machine:
        return self.session.machine

    @property
    def all_triggers(self) -> list[Trigger]:
        return [trigger for listed in self.triggers.values() for trigger in listed]

    def print(self, text: str) -> None:
        """Show text on the debugger's console. Allowed only during a run or a monitor command."""
        data = f"{text}\n".encode()
        for start in range(0, len(data), 1024):
            self.wire.send(f"O{data[start : start + 1024].hex()}")
            self.wire.poll()  # unread acknowledgements would block the debugger


Handler = Callable[..., str]
HANDLERS: list[tuple[re.Pattern[str], Handler]] = []


def handles(pattern: str) -> Callable[[Handler], Handler]:
    """Register a function from the connection and the pattern's groups to the reply."""

    def register(handler: Handler) -> Handler:
        HANDLERS.append((re.compile(pattern, re.DOTALL), handler))
        return handler

    return register
