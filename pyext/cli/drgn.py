"""`backwalk drgn`."""

import runpy
import sys
from pathlib import Path

import click

from ..linux.program import import_drgn
from ..text.notation import parse_time
from .options import opened, recording_argument, symbols_option


@click.command(context_settings={"ignore_unknown_options": True})
@recording_argument
@click.argument(
    "words", metavar="SYMBOL_FILE [SCRIPT] [-- ARGS...]", nargs=-1, type=click.UNPROCESSED
)
@symbols_option
@click.option(
    "--at", default="end", metavar="TIME|start|end", help="The time to look at. [default: end]"
)
def drgn(path: str, words: tuple[str, ...], symbols: Path | None, at: str) -> None:
    """Run a drgn script, or drgn's prompt, on a moment of a recording.

    Beside `prog` it has `rec` and `machine`, which moves it through time.
    """
    if not (symbols or words):
        raise click.UsageError("drgn needs the kernel's ELF file: give it as --symbols FILE")
    symbol_file, *argv = (str(symbols), *words) if symbols else words
    script = argv[0] if argv else None
    if script and not Path(script).is_file():
        raise click.UsageError(f"the script {script} does not exist")
    library = import_drgn()
    with opened(path, symbol_file) as recording:
        machine = recording.replay()
        machine.seek(parse_time(at, recording))
        names = {"prog": machine.program, "rec": recording, "machine": machine}
        if script:
            library.set_default_prog(machine.program)
            sys.argv = argv
            sys.path.insert(0, str(Path(script).absolute().parent))
            runpy.run_path(script, names, "__main__")
        else:
            from drgn.cli import run_interactive

            run_interactive(machine.program, globals_func=lambda its_own: its_own | names)
