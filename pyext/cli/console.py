"""`backwalk console`."""

import sys

import click

from ..listings.console import timed_output
from ..recording import Recording
from ..text import terminal
from .options import recording_argument
from .output import say


@click.command()
@recording_argument
@click.option("--times", is_flag=True, help="Start each line with the time of its first byte.")
@click.option("--raw", is_flag=True, help="Write the bytes as they were sent, escapes and all.")
def console(path: str, times: bool, raw: bool) -> None:
    """Print the guest's serial output, as a terminal shows it."""
    if times and raw:
        raise click.UsageError("give --times or --raw, not both")
    with Recording(path) as recording:
        output, sent_at = timed_output(recording)
    if not output:
        say("the guest printed nothing on its first serial port")
    elif raw:
        sys.stdout.buffer.write(output)
    else:
        width = len(str(sent_at[-1]))
        for line in terminal.lines(output):
            print(f"{sent_at[line.offset]:>{width}}  {line.text}" if times else line.text)
