"""`backwalk trim`."""

from pathlib import Path

import click

from ..recording import Recording
from ..text.notation import parse_time
from .options import recording_argument
from .output import say


@click.command()
@recording_argument
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="The file to write.")
@click.option("--from", "start", default="start", metavar="T", help="A time or a bookmark.")
@click.option("--to", "end", default="end", metavar="T", help="A time or a bookmark.")
@click.option("--force", is_flag=True, help="Overwrite FILE.")
@click.option(
    "--encrypt/--decrypt",
    default=None,
    help="Give the copy a new pass phrase, or none. [default: the recording's own, if any]",
)
def trim(path: str, output: Path, start: str, end: str, force: bool, encrypt: bool | None) -> None:
    """Copy a span of a recording into a file that stands alone. Times keep their numbers."""
    with Recording(path) as recording:
        # A flight recorder's start would have moved on before the copy began.
        first = None if start.lower() == "start" else parse_time(start, recording)
        recording.trim(output, first, parse_time(end, recording), force, encrypt)
    with Recording(output) as cut:
        size = output.stat().st_size / 1e6
        say(f"copied times {cut.start} to {cut.end} to {output} ({size:.1f} MB)")
