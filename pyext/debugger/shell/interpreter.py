"""From a typed line to a command, and back to what is printed."""

import re
from collections.abc import Callable
from dataclasses import replace

from ...errors import ArgumentError
from ...listings import places
from ...recording import Recording
from ..commands import COMMANDS, Command, execute
from . import aliases, calling, looking, moving  # noqa: F401 - they fill the table
from .places import evaluate
from .session import ALIASES, OWN_COMMANDS, ShellSession

_DUMPS = ("x", "xp")
_MOST_DUMPED = 256
# Modules come after it, at addresses of their own.
_LARGEST_IMAGE = 1008 << 20
_LEADING_NAME = re.compile(r"\s*[*&]?(([A-Za-z_]\w*)[\w.]*)")
_WATCHING = ("watch", "rwatch", "awatch", "last", "dataflow")
_STARRED_NUMBER = re.compile(r"\*([0-9$]|[0-9a-fA-F]{8,16}\b)")


def new_session(recording: Recording) -> ShellSession:
    commands = [*COMMANDS, *OWN_COMMANDS]
    return ShellSession(recording, recording.replay(), commands=commands)


def split(session: ShellSession, line: str) -> tuple[Command | None, str]:
    """The command that a line starts with, in any letter case, and the rest of the line."""
    by_name = {one.name: one for one in session.commands}
    for length in (2, 1):
        words = line.split(maxsplit=length)
        name = " ".join(words[:length]).lower()
        if found := by_name.get(ALIASES.get(name, name)):
            return found, "".join(words[length:])
    return None, line


def _with_address(
    session: ShellSession, found: Command, text: str, note: Callable[[str], None]
) -> str:
    """Turn the expression at the start of the arguments into hex."""
    expression, *rest = re.sub(r"\s*([+-])\s*", r"\1", text).split()
    if found.name == "dataflow" and re.fullmatch(r"\$\w+", expression):
        return text  # the register itself, and not the address in it
    # As in gdb, a star before code or a plain number only says that this is an address.
    if found.name == "break" or (found.name in _WATCHING and _STARRED_NUMBER.match(expression)):
        expression = expression.removeprefix("*")
    address, size = evaluate(session.machine, session.cpu, expression, note)
    if size and not rest and found.parameters.endswith("[SIZE]"):
        rest = [str(min(size, _MOST_DUMPED) if found.name in _DUMPS else size)]
    return " ".join([hex(address), *rest])


def _relocate_triggers(session: ShellSession) -> None:
    """Once a live guest's kernel has started, move what was set in its image along with it."""
    symbols, known = session.symbols, session.known_offset
    if not symbols or known == symbols.offset:
        return
    triggers = session.triggers.copy()
    if known is not None:
        for number, trigger in triggers.items():
            if trigger.address - known - symbols.linux_text in range(_LARGEST_IMAGE):
                triggers[number] = replace(
                    trigger, address=trigger.address - known + symbols.offset
                )
    session.triggers, session.known_offset = triggers, symbols.offset


def _anchor_last_trigger(session: ShellSession, expression: str) -> None:
    """A trigger that was set by the name of a module's symbol moves with the module."""
    number, found = session.triggers_made, _LEADING_NAME.match(expression)
    if (
        not found
        or not (session.symbols or session.process)
        or re.fullmatch("[0-9a-fA-F]{16}", found[1])
    ):
        return
    # A dot may be part of the name, as in post.cold, or lead to a member.
    for name in dict.fromkeys(found.groups()):
        holder = session.process or session.machine
        session.triggers[number] = holder.anchored(session.triggers[number], name)


def status(session: ShellSession) -> str:
    return f"time {session.machine.time}  {places.place(session.machine, session.cpu)}"


def run_line(session: ShellSession, line: str, note: Callable[[str], None]) -> str:
    """What to print. After a move, that ends with the new place."""
    line = line.strip()
    if not line or line.startswith("#"):
        return ""
    found, text = split(session, aliases.translated(line))
    if not found:
        first = line.split()[0].lower()
        if any(one.name.split()[0] == first for one in session.commands):
            return execute(session, first)  # which names the forms that it has
        raise ArgumentError(f"{line.split()[0]!r} is not a command; {aliases.advice(first)}")
    _relocate_triggers(session)
    typed, triggers_made = text, session.triggers_made
    if found.name == "help":
        text = ALIASES.get(text, text)
    elif text and found.parameters.lstrip("[").startswith("ADDR"):
        text = _with_address(session, found, text, note)
    before = session.position
    output = found.run(session, *found.arguments(text))
    if session.triggers_made != triggers_made:
        _anchor_last_trigger(session, typed)
    if session.position == before:
        return output
    # Their answers say nothing that the place does not repeat.
    said = [output] if output and found.name not in ("seek", "cpu") else []
    return "\n".join([*said, status(session)])
