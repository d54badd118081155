"""The prompt: completion, history, and a status bar with the time and the place."""

from collections.abc import Iterator
from contextlib import suppress

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from ..errors import Error
from ..notation import printable
from .completion import ShellCompleter
from .interpreter import split, status
from .session import ShellSession

_REPEATED_BY_ENTER = ("step", "reverse-step", "next", "reverse-next")


def _history() -> History:
    with suppress(OSError):  # with no home to write to, it lasts for this session
        path = platformdirs.user_state_path("backwalk", ensure_exists=True) / "shell-history"
        path.touch(mode=0o600)
        return FileHistory(path)
    return InMemoryHistory()


def _status_bar(session: ShellSession) -> str:
    share = 100 * session.machine.time // max(session.recording.end, 1)
    try:
        return f" {share:>3}%  {status(session)}"
    except Error as error:
        return f" {share:>3}%  {printable(str(error))}"


def typed_lines(session: ShellSession) -> Iterator[str]:
    prompt = PromptSession[str](
        "(backwalk) ",
        history=_history(),
        completer=ShellCompleter(session),
        complete_while_typing=False,
    )
    again = ""
    while True:
        try:
            line = prompt.prompt(bottom_toolbar=_status_bar(session)).strip() or again
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        found, _text = split(session, line)
        again = line if found and found.name in _REPEATED_BY_ENTER else ""
        yield from line.splitlines()
