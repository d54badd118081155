"""`backwalk shell`."""

import sys
from pathlib import Path

import click

from ..debugger.shell.interpreter import new_session, run_line
from ..errors import Error
from .options import at_option, opened, recording_argument, symbols_argument
from .output import EXIT_REFUSED, say
from .starting import go_to_start, pid_option


@click.command()
@recording_argument
@symbols_argument
@at_option
@pid_option
def shell(path: str, symbol_file: Path | None, at: str | None, pid: str | None) -> int:
    """Explore a recording with no debugger. Commands may also come from a pipe."""
    failed = False
    with opened(path, symbol_file) as recording:
        session = new_session(recording)
        go_to_start(session, at, pid)

        def carry_out(line: str) -> None:
            nonlocal failed
            try:
                if output := run_line(session, line, lambda text: say(f"note: {text}")):
                    print(output, flush=True)
            except Error as error:
                say(str(error))
                failed = True

        if sys.stdin.isatty():
            # Importing prompt_toolkit takes longer than most commands do.
            from ..debugger.shell.terminal import converse

            say("`help` lists the commands, and Tab completes them")
            converse(session, carry_out, say)
            return 0
        for line in sys.stdin.buffer:
            carry_out(line.decode("utf-8-sig", errors="replace"))
            if session.ended:
                break
    return EXIT_REFUSED if failed else 0
