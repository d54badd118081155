"""`backwalk core`."""

from pathlib import Path

import click

from ..listings.core import core_summary
from ..text.notation import parse_time
from .options import opened, recording_argument, symbols_argument
from .output import say


@click.command()
@recording_argument
@symbols_argument
@click.option("--at", default="end", metavar="T", help="A time or a bookmark.  [default: end]")
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="The file to write.")
@click.option("--force", is_flag=True, help="Overwrite FILE.")
def core(path: str, symbol_file: Path | None, at: str, output: Path, force: bool) -> None:
    """Write the machine at one time as a vmcore, for drgn, crash or gdb.

    SYMBOL_FILE is needed only for a time so early that Linux has not written its VMCOREINFO.
    """
    with opened(path, symbol_file) as recording, recording.replay() as machine:
        machine.seek(parse_time(at, recording))
        say(core_summary(output, machine.time, machine.write_core(output, force)))
