"""The prompt: completion, history, and a status bar with the time and the place."""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.keys import Keys

from ...errors import Error
from ...host import memory_files
from ...text.notation import printable
from .completion import ShellCompleter
from .interpreter import split, status
from .session import ShellSession

_REPEATED_BY_ENTER = ("step", "reverse-step", "next", "reverse-next")
_Result = TypeVar("_Result")


def _history() -> History:
    if memory_files.are_required:  # a command may quote the guest
        return InMemoryHistory()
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


class _CtrlC:
    """Keeps a Ctrl-C until the prompt or a command has answered it, whenever it comes.

    It is a key while the prompt has the terminal, and a signal at all other times.
    """

    def __init__(self, prompt: PromptSession[str]) -> None:
        self._prompt = prompt
        self._is_pending = False
        self._raises = False

    def on_signal(self, *_signal: object) -> None:
        if self._raises:
            raise KeyboardInterrupt
        self._is_pending = True
        if loop := self._prompt.app.loop:
            with suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(self._abort_prompt)

    def _abort_prompt(self) -> None:
        app = self._prompt.app
        if self._is_pending and app.future and not app.future.done():
            self._is_pending = False
            app.exit(exception=KeyboardInterrupt, style="class:aborting")

    def _take_key(self) -> None:
        """Find one that followed Enter. As in a terminal, what was typed before it is dropped."""
        terminal = self._prompt.app.input
        keys = get_typeahead(terminal)
        while more := terminal.read_keys():
            keys += more
        presses = [at for at, press in enumerate(keys) if press.key == Keys.ControlC]
        store_typeahead(terminal, keys[presses[-1] + 1 :] if presses else keys)
        if presses:
            self._is_pending = True

    def read_line(self, status_bar: str) -> str:
        line = self._prompt.prompt(
            bottom_toolbar=status_bar, handle_sigint=False, pre_run=self._abort_prompt
        )
        self._take_key()
        return line

    def interruptibly(self, work: Callable[[], _Result]) -> _Result:
        try:
            self._raises = True
            was_pending, self._is_pending = self._is_pending, False
            if was_pending:
                raise KeyboardInterrupt
            return work()
        finally:
            self._raises = False


def converse(
    session: ShellSession, carry_out: Callable[[str], object], say: Callable[[str], None]
) -> None:
    """Prompt for lines and have them carried out, until the session or the input ends."""
    prompt = PromptSession[str](
        "(backwalk) ",
        history=_history(),
        completer=ShellCompleter(session),
        complete_while_typing=False,
    )
    ctrl_c, again = _CtrlC(prompt), ""

    def carry_out_all(lines: str) -> None:
        for line in lines.splitlines():
            if not session.ended:
                carry_out(line)

    before = signal.signal(signal.SIGINT, ctrl_c.on_signal)
    try:
        while not session.ended:
            typed = ""
            try:
                status_bar = ctrl_c.interruptibly(partial(_status_bar, session))
                typed = ctrl_c.read_line(status_bar).strip() or again
                found, _text = split(session, typed)
                again = typed if found and found.name in _REPEATED_BY_ENTER else ""
                ctrl_c.interruptibly(partial(carry_out_all, typed))
            except KeyboardInterrupt:
                if typed:
                    say("interrupted")
            except EOFError:
                return
    finally:
        signal.signal(signal.SIGINT, before)
