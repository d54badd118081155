"""`backwalk shell`."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from ..errors import Error
from ..recording import Recording
from ..shell.interpreter import new_session, run_line
from ..shell.session import ShellSession
from .options import at_option, recording_argument, starting_time, symbols_argument
from .output import EXIT_REFUSED, say


def _lines(session: ShellSession, interactive: bool) -> Iterable[str]:
    if not interactive:
        return (line.decode("utf-8-sig", errors="replace") for line in sys.stdin.buffer)
    # Importing prompt_toolkit takes longer than most commands do.
    from ..shell.terminal import typed_lines

    return typed_lines(session)


@click.command()
@recording_argument
@symbols_argument
@at_option
def shell(path: str, symbol_file: Path | None, at: str | None) -> int:
    """Explore a recording with no debugger. Commands may also come from a pipe."""
    interactive, failed = sys.stdin.isatty(), False
    with Recording(path, symbol_file) as recording:
        session = new_session(recording)
        session.machine.seek(starting_time(at, recording))
        if interactive:
            say("`help` lists the commands, and Tab completes them")
        for line in _lines(session, interactive):
            try:
                if output := run_line(session, line, lambda text: say(f"note: {text}")):
                    print(output, flush=True)
            except Error as error:
                say(str(error))
                failed = True
            except KeyboardInterrupt:
                if not interactive:
                    raise
                say("interrupted")
            if session.ended:
                break
    return EXIT_REFUSED if failed and not interactive else 0
